# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Where the benchmark runs: in one guest, in two, on this machine, or on two real hosts."""

import os
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

from .. import build, host
from ..cli import progress
from ..fetch import kernel_source, packages
from ..fetch.kernels import Kernel
from ..guest import drivers, network, qemu, remote, sandbox, taps
from ..guest.guest import Guest
from ..guest.network import Pair

_HASTE = "build/tests/speed/libhaste.so"
# libibverbs opens every provider that is listed, which is most of an emulated program's start.
_DROP_PROVIDERS = ["find", "/etc/libibverbs.d", "-name", "*.driver", "!", "-name", "siw.*",
                   "!", "-name", "rxe.*", "-delete"]


def has_siw(series: str) -> bool:
    """Return whether siw can be built for that series of kernels."""
    return series == kernel_source.SERIES and packages.on_debian_12()


@dataclass
class Testbed:
    """As it stands, it leaves devices and links as they are."""

    pair: Pair
    summary: str
    settings: dict[str, Any]
    perftest_env: dict[str, str]

    @property
    def shortens_queues(self) -> bool:
        """Whether slow peers are so slow here that a short queue keeps them busy."""
        return False

    @contextmanager
    def using(self, driver: str) -> Iterator[None]:
        yield
        for guest in self.pair.guests:
            guest.restore()
            guest.check_kernel()


@dataclass
class _InGuests(Testbed):
    mtu: int
    netem: str

    @property
    def shortens_queues(self) -> bool:
        return not self.pair.server.guest.kvm and not self.netem

    @contextmanager
    def using(self, driver: str) -> Iterator[None]:
        """Only this driver is loaded meanwhile."""
        with super().using(driver):
            for node in self.pair:
                if self.mtu != network.MTU:
                    node.set_mtu(self.mtu)
                if self.netem:
                    node.netem(self.netem)
                if driver:
                    drivers.attach(node, driver)
            yield


def guests(stack: ExitStack, kernel: Kernel, two: bool, mtu: int, netem: str) -> Testbed:
    def boot(machine: qemu.Machine) -> Guest:
        progress(f"Booting Linux {kernel.release}")
        guest = stack.enter_context(Guest(machine))
        guest.run(_DROP_PROVIDERS)
        return guest

    build.make(_HASTE)
    if not two:
        pair, link = network.side_by_side(boot(qemu.Machine(kernel))), "veth"
    else:
        try:
            cable, link = stack.enter_context(taps.bridged()), "two guests on virtio-net"
        except taps.Unavailable as error:
            progress(f"Using e1000 cards on a socket pair, because virtio-net needs taps: {error}")
            cable, link = (), "two guests on e1000"
        pair = network.two_guests(kernel, boot, cable)
    kvm = pair.server.guest.kvm
    return _InGuests(
        pair, f"Linux {kernel.release}, {'KVM' if kvm else 'emulated'}, {qemu.CPUS} CPUs, "
        f"{link}{f' with netem {netem}' if netem else ''}, MTU {mtu}",
        {"kernel": kernel.release, "emulated": not kvm, "cpus": qemu.CPUS, "link": link,
         "mtu": mtu, "netem": netem}, {"LD_PRELOAD": str(host.REPO / _HASTE)}, mtu, netem)


def native(stack: ExitStack) -> Testbed:
    progress("Building the user-level engine")
    build.make(_HASTE)
    box = stack.enter_context(sandbox.Sandbox())
    pair = sandbox.connect(box, "loopback")
    release = os.uname().release
    return Testbed(pair, f"Linux {release}, user-level engine, {host.CPUS} CPUs, loopback",
                   {"kernel": release, "cpus": host.CPUS, "link": "loopback"},
                   {"LD_PRELOAD": str(box.checkout / _HASTE)})


def hosts(stack: ExitStack, destinations: Sequence[str], devices: Sequence[str]) -> Testbed:
    ends = []
    for index, (destination, device) in enumerate(zip(destinations, devices)):
        progress(f"Connecting to {destination}")
        ends.append(remote.End(stack.enter_context(remote.Host(destination)), device, index))
    facts = [end.facts() for end in ends]
    return Testbed(Pair(*ends), " and ".join(
        "{host} (Linux {kernel}, {device} on {netdev}, MTU {mtu})".format(**each)
        for each in facts), dict(zip(Pair._fields, facts)), {})
