# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Gives every peer the congestion control with which plain TCP is fastest."""

from pathlib import Path
from typing import Sequence

from ..cli import HarnessError, progress
from . import tcp_tools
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


def _fastest(bed: Testbed, names: Sequence[str]) -> str:
    rates = {}
    with bed.using(""):
        for port, name in enumerate(names, _PORT):
            _use(bed, name)
            with tcp_tools.stream(bed.pair, port, 1, MIB) as (_, client):
                rates[name] = tcp_tools.bytes_per_second(client)
            progress(f"TCP with {name}: {rates[name] / MIB:.1f} MiB/s")
    return max(rates, key=rates.__getitem__)


def choose(bed: Testbed, wanted: str) -> None:
    """Set the wanted one, or else the fastest. The testbed must be the benchmark's own."""
    offered = _offered(bed)
    if wanted and wanted not in offered:
        raise HarnessError(f"the congestion control {wanted!r} is not one of {', '.join(offered)}")
    _use(bed, wanted or _fastest(bed, offered))


def note(bed: Testbed) -> None:
    """Add the one in use to the testbed's description."""
    names = " and ".join(dict.fromkeys(node.read(_IN_USE).strip() for node in bed.pair))
    bed.summary += f", congestion control {names}"
    bed.settings["congestion_control"] = names
