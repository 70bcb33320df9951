# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Gives every peer the congestion control with which plain TCP is fastest."""

import itertools
import statistics
from pathlib import Path
from typing import Sequence

from ..cli import HarnessError, progress
from . import rounds, tcp_tools
from .testbeds import Testbed
from .turn import MIB

# Each network namespace has its own.
_IN_USE = "/proc/sys/net/ipv4/tcp_congestion_control"
_PORT = 19000


def _offered(bed: Testbed) -> list[str]:
    if bed.pair.native:
        # The kernel lets a namespace other than the first have only these.
        return Path("/proc/sys/net/ipv4/tcp_allowed_congestion_control").read_text().split()
    for guest in bed.pair.guests:
        guest.run(["modprobe", "tcp_bbr"], check=False)
    return bed.pair.server.read("/proc/sys/net/ipv4/tcp_available_congestion_control").split()


def _use(bed: Testbed, name: str) -> None:
    for node in bed.pair:
        node.write(_IN_USE, name)


def _trial(bed: Testbed, name: str, port: int) -> float:
    _use(bed, name)
    with tcp_tools.stream(bed.pair, port, 1, MIB) as (_, client):
        return tcp_tools.bytes_per_second(client)


def _fastest(bed: Testbed, names: Sequence[str], trials: int) -> str:
    """They take turns, since a host's own speed can change by more than they differ."""
    rates: dict[str, list[float]] = {name: [] for name in names}
    ports = itertools.count(_PORT)
    with bed.using(""):
        for number in range(trials):
            for name in rounds.order(names, number):
                rates[name].append(_trial(bed, name, next(ports)))
    medians = {name: statistics.median(rates[name]) for name in names}
    for name, median in medians.items():
        progress(f"TCP with {name}: {median / MIB:.1f} MiB/s")
    return max(medians, key=medians.__getitem__)


def choose(bed: Testbed, wanted: str, trials: int) -> None:
    """Set the wanted one, or else the fastest. The testbed must be the benchmark's own."""
    offered = _offered(bed)
    if wanted and wanted not in offered:
        raise HarnessError(f"the congestion control {wanted!r} is not one of {', '.join(offered)}")
    _use(bed, wanted or _fastest(bed, offered, trials))


def note(bed: Testbed) -> None:
    """Add the one in use to the testbed's description."""
    names = " and ".join(dict.fromkeys(node.read(_IN_USE).strip() for node in bed.pair))
    bed.summary += f", congestion control {names}"
    bed.settings["congestion_control"] = names
