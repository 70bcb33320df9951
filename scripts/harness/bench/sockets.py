# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/bench --sockets: one socket program on TCP, on the sockets layer and on rsockets."""

import argparse
import itertools
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple, Sequence

from .. import build
from ..cli import HarnessError, progress
from ..fetch import kernels, packages
from ..guest import drivers
from ..guest.network import Pair
from ..guest.process import CommandFailed
from . import congestion, rounds, socket_stream, testbeds, workloads
from .turn import KIB, MIB

LATENCIES = [f"lat-{size}" for size in (1, 64, KIB)]
BANDWIDTHS = [f"bw-{size}" for size in (1, 64, KIB, 16 * KIB, 64 * KIB, MIB)]
# Run first, and then again for the record: an emulator translates each process's code anew.
_WARM_UP = [BANDWIDTHS[-1], LATENCIES[0]]
# A round has some sixty runs, so each takes only this part of --seconds.
_MILLISECONDS_IN_A_SECOND = 250


class Peer(NamedTuple):
    interface: str = "blocking"
    driver: str = ""
    engine: str = ""
    crc: bool = False


PEERS = {
    "module-crc": Peer("blocking", "zwarp", "kernel", crc=True),
    "user-crc": Peer("blocking", engine="user", crc=True),
    "tcp": Peer(),
    "tcp-spin": Peer("spinning"),
    "module": Peer("blocking", "zwarp", "kernel"),
    "module-ext": Peer("extended", "zwarp", "kernel"),
    "user": Peer("blocking", engine="user"),
    "user-ext": Peer("extended", engine="user"),
    "rsockets": Peer(driver="siw"),
    "rsockets-gso": Peer(driver="siw-gso"),
}

# By row, and then by peer: microseconds, or MiB/s.
Figures = dict[str, dict[str, list[float]]]


def _launcher(peer: Peer) -> list[str]:
    if peer.engine:
        return ["env", f"ZWARP_CRC={peer.crc:d}", *socket_stream.on_layer(peer.engine)]
    if not peer.driver:
        return []
    for library in Path("/usr/lib").glob("*/rsocket/librspreload.so"):
        return ["env", f"LD_PRELOAD={library}"]
    raise HarnessError("librdmacm's librspreload.so is not installed")


def _size(row: str) -> int:
    return int(row.partition("-")[2])


def _measure(pair: Pair, peer: Peer, port: int, seconds: int) -> dict[str, float]:
    rows = _WARM_UP + LATENCIES + BANDWIDTHS
    if peer.driver == "zwarp":
        for guest in pair.guests:
            drivers.set_parameters(guest, crc=peer.crc)
    rates = socket_stream.messages_per_second(pair, _launcher(peer), peer.interface, port,
                                              seconds * _MILLISECONDS_IN_A_SECOND, rows)
    return {row: 1e6 / rate if row in LATENCIES else rate * _size(row) / MIB
            for row, rate in rates.items()}


def _take(pair: Pair, name: str, port: int, seconds: int) -> dict[str, float]:
    """A peer that fails only loses its round, as rsockets on siw does now and then."""
    try:
        return _measure(pair, PEERS[name], port, seconds)
    except CommandFailed as error:
        progress(f"{name} failed: {error}")
        for guest in pair.guests:
            guest.stop_processes()
        return {}


def _table(title: str, rows: Sequence[str], figures: Figures) -> str:
    def cell(runs: Sequence[float]) -> str:
        if not runs:
            return f"{'failed':>9} {'-':>4}"
        middle = median(runs)
        digits = 0 if middle >= 100 else 1 if middle >= 10 else 2 if middle >= 1 else 3
        return f"{middle:9.{digits}f} {(max(runs) - min(runs)) / middle:4.0%}"

    return "\n".join([
        f"{title:16}" + "".join(f"{workloads.size_name(_size(row)):>9}     " for row in rows),
        *(f"  {name:14}" + "".join(cell(figures[row][name]) for row in rows)
          for name in figures[rows[0]])])


def _set_up(stack: ExitStack, options: argparse.Namespace) -> tuple[testbeds.Testbed, list[str]]:
    packages.require({**(packages.NATIVE if options.native else packages.GUEST), **packages.BENCH})
    build.make("user", socket_stream.PROGRAM)
    if options.native:
        return testbeds.native(stack), [name for name, peer in PEERS.items() if not peer.driver]
    kernel = kernels.get(options.kernel)
    has_siw = testbeds.has_siw(options.kernel)
    names = [name for name, peer in PEERS.items() if has_siw or "siw" not in peer.driver]
    for driver in dict.fromkeys(PEERS[name].driver for name in names if PEERS[name].driver):
        drivers.prepare(driver, kernel)
    return testbeds.guests(stack, kernel, options.two_guests, options.mtu, options.netem), names


def report(options: argparse.Namespace) -> None:
    ports = itertools.count(20000)
    with ExitStack() as stack:
        bed, names = _set_up(stack, options)
        congestion.choose(bed, options.congestion, options.rounds)
        congestion.note(bed)
        figures: Figures = {row: {name: [] for name in names} for row in LATENCIES + BANDWIDTHS}
        for number in range(options.rounds):
            progress(f"Round {number + 1} of {options.rounds}")
            for driver, group in itertools.groupby(rounds.order(names, number),
                                                   lambda name: PEERS[name].driver):
                with bed.using(driver):
                    for name in group:
                        taken = _take(bed.pair, name, next(ports), options.seconds)
                        for row, figure in taken.items():
                            figures[row][name].append(figure)

    print(f"{bed.summary}, rounds: {options.rounds}",
          "Peers that end in -crc have the default settings. The others have CRC off.",
          "Each median is followed by its spread: the range over the median.",
          "", _table("Latency, us", LATENCIES, figures),
          "", _table("Bandwidth, MiB/s", BANDWIDTHS, figures), sep="\n")
