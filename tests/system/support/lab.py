# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Keeps the guests of one kernel and network running from test to test."""

import dataclasses
from contextlib import ExitStack
from typing import Optional

from harness.fetch.kernels import Kernel
from harness.guest import drivers, leaks, network, qemu
from harness.guest.guest import Guest
from harness.guest.network import Pair


def _parameters(guest: Guest) -> dict[str, str]:
    return {name: guest.read(f"{drivers.PARAMETERS}/{name}")
            for name in guest.listdir(drivers.PARAMETERS)}


class Lab:
    def __init__(self, kmemleak: bool) -> None:
        self._kmemleak = kmemleak
        self.emulator_failed = False
        self._resources = ExitStack()
        self._running: Optional[tuple[Kernel, str]] = None

    def borrow(self, kernel: Kernel, name: str) -> Pair:
        """Return the named network with no RDMA device, booting only if need be."""
        if self._running != (kernel, name) or name == "untouched":
            self.retire()
            self._pair = self._boot(kernel, name)
            self._holdings = {guest: leaks.holdings(guest) for guest in self._pair.guests}
            self._running = (kernel, name)
        for node in self._pair:
            node.device = node.driver = ""
        return self._pair

    def load_module(self) -> None:
        """Have zwarp in the guests, with its default parameters."""
        for guest in self._pair.guests:
            if not drivers.is_loaded(guest, "zwarp"):
                drivers.insert(guest, "zwarp")
                self._defaults = _parameters(guest)

    def give_back(self, keep_module: bool) -> None:
        """Check the guests. Any that are not clean are never used again."""
        try:
            try:
                for guest in self._pair.guests:
                    guest.stop_processes()
                for guest in self._pair.guests:
                    leaks.check_objects(guest)
                    guest.restore()
                    if not (keep_module and self._reset_module(guest)):
                        drivers.unload(guest, "zwarp")
                        leaks.check_holdings(guest, self._holdings[guest])
            finally:
                for guest in self._pair.guests:
                    guest.check_kernel()
        except BaseException:
            self.close()
            raise

    def _reset_module(self, guest: Guest) -> bool:
        """Take back what the test did to the module, and return whether that could be done."""
        try:
            for name, value in self._defaults.items() - _parameters(guest).items():
                guest.write(f"{drivers.PARAMETERS}/{name}", value)
        except OSError:  # the test has unloaded it, or loaded it with a read-only parameter
            return False
        guest.run(["rdma", "-b", "-"], input="".join(
            f"link delete {name}\n" for name in guest.listdir("/sys/class/infiniband")).encode())
        return True

    def consoles(self) -> list[str]:
        return [guest.console() for guest in self._pair.guests] if self._running else []

    def retire(self) -> None:
        """Close, after the check that is too slow to follow each test."""
        try:
            if self._running and self._kmemleak:
                for guest in self._pair.guests:
                    leaks.scan_heap(guest)
        finally:
            self.close()

    def close(self) -> None:
        self._running = None
        self._resources.close()

    def _boot(self, kernel: Kernel, name: str) -> Pair:
        if name == "untouched":
            return network.side_by_side(self._guest(qemu.Machine(kernel)))
        if name == "two_guests":
            pair = network.two_guests(kernel, self._guest)
        else:
            join = {"namespaces": network.namespaces, "side_by_side": network.side_by_side}[name]
            pair = join(self._guest(qemu.Machine(kernel)))
        for guest in pair.guests:
            guest.run(["modprobe", drivers.PREREQUISITE])
            # libibverbs opens every provider listed here, each time that a program starts.
            guest.run("find /etc/libibverbs.d -type f ! -name 'siw.*' ! -name 'rxe.*' -delete")
        return pair

    def _guest(self, machine: qemu.Machine) -> Guest:
        guest = self._resources.enter_context(Guest(dataclasses.replace(machine, debug=True)))
        self._resources.callback(self._note_cause, guest)
        if self._kmemleak:
            guest.write(leaks.KMEMLEAK, "scan=off")
        return guest

    def _note_cause(self, guest: Guest) -> None:
        self.emulator_failed |= guest.emulator_failed()
