# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/bench --scale: how set-up time and kernel memory grow with QPs and with regions."""

import time
from statistics import median
from typing import NamedTuple, Sequence

from .. import build
from ..cli import progress
from ..fetch.kernels import Kernel
from ..guest import drivers, network, qemu
from ..guest.guest import Guest
from ..guest.network import Pair
from . import crowd
from .crowd import Crowd
from .turn import KIB, MIB

# Of connections, and so of QPs on each device.
_COUNTS = (400, 4000)
_MEBIBYTES = (100, 1024)
_PAGED_MEBIBYTES = (400, 4096)


class Sample(NamedTuple):
    seconds: float
    cpu_seconds: float
    memory: int


def _measure(program: Crowd, command: str, number: int = 0) -> Sample:
    guest = program.guest
    memory, cpu = crowd.kernel_bytes(guest), guest.cpu_seconds()
    seconds = program.do(command, number)
    cpu = guest.cpu_seconds() - cpu
    return Sample(seconds, cpu, crowd.kernel_bytes(guest) - memory)


def _connect(pair: Pair, port: int, count: int) -> Sample:
    program = Crowd(pair, port)
    program.do("reserve", count)
    sample = _measure(program, "connect", count)
    program.finish()
    # Or what is freed late would count towards the next one.
    time.sleep(2)
    return sample


def _register(pair: Pair, port: int, mebibytes: int) -> Sample:
    program = Crowd(pair, port)
    program.do("map", mebibytes * MIB)
    sample = _measure(program, "register")
    program.do("reach")
    program.finish()
    return sample


def _page(pair: Pair, port: int, rounds: int) -> str:
    """Return a table. A command does it 1,000 times, so its seconds are one's milliseconds."""
    program = Crowd(pair, port)
    program.do("page", MIB)
    runs = [[program.do("page", size * MIB) for size in _PAGED_MEBIBYTES] for _ in range(rounds)]
    program.finish()
    return "\n".join(["To register an on-demand region and deregister it, ms", *(
        f"  of {size} MiB: {median(times):.3f} ({min(times):.3f} to {max(times):.3f})"
        for size, times in zip(_PAGED_MEBIBYTES, zip(*runs)))])


def table(unit: str, samples: dict[int, list[Sample]]) -> str:
    """Each figure is divided by the size, so linear growth makes the rows equal."""
    def cell(figures: Sequence[float]) -> str:
        return f"{median(figures):.3f} ({min(figures):.3f} to {max(figures):.3f})".rjust(30)

    lines = [f"{'For each ' + unit:20}{'ms':>30}{'ms of CPU':>30}{'KiB':>30}"]
    for size, runs in samples.items():
        lines.append(f"  of {size:<15}" + cell([run.seconds * 1000 / size for run in runs])
                     + cell([run.cpu_seconds * 1000 / size for run in runs])
                     + cell([run.memory / KIB / size for run in runs]))
    return "\n".join(lines)


def report(kernel: Kernel, rounds: int) -> None:
    drivers.prepare("zwarp", kernel)
    build.make(network.VERBS_TEST)
    connections: dict[int, list[Sample]] = {count: [] for count in _COUNTS}
    regions: dict[int, list[Sample]] = {size: [] for size in _MEBIBYTES}
    progress(f"Booting Linux {kernel.release}")
    with Guest(qemu.Machine(kernel)) as guest:
        pair = network.namespaces(guest)
        for node in pair:
            drivers.attach(node, "zwarp")
            # Closed connections would otherwise be freed during later measurements.
            node.sysctl("net.ipv4.tcp_max_tw_buckets", 0)
        # Probes go by the clock, so on a busy host their share would grow with the count.
        drivers.set_parameters(guest, peer_timeout=0)
        # The emulator translates code when it first runs.
        _connect(pair, 20000, 20)
        _register(pair, 20000, 1)
        for number in range(rounds):
            progress(f"Round {number + 1} of {rounds}")
            for size, runs in regions.items():
                runs.append(_register(pair, 20000, size))
            for count, runs in connections.items():
                runs.append(_connect(pair, 20000, count))
        paged = _page(pair, 20000, 5 * rounds)
        guest.check_kernel()
    print(f"Linux {kernel.release}, {'KVM' if guest.kvm else 'emulated'}, {qemu.CPUS} CPUs, "
          f"medians and ranges, rounds: {rounds}",
          table("connection", connections), table("MiB registered", regions), paged, sep="\n\n")
