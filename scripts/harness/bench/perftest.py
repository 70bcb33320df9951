# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Running perftest's tools between two nodes, and reading their tables."""

import re
from dataclasses import dataclass
from typing import Any, Callable, Optional, Sequence

from ..guest.network import Pair
from ..guest.process import CommandFailed, Process
from ..host import Argument
from . import cpu_load

PORT = 18515
# The heading of its table is the last thing that it prints before the run.
RUN_STARTS = r"^ *#bytes"
_TRIES = 4
_UNCALIBRATED = "Correlation coefficient"
_ROW = re.compile(r"(?m)^ *(\d+) +(\d+)((?:\s+(?:\d+\.\d+|inf|-?nan)){3,}) *$")


@dataclass(frozen=True)
class Row:
    """A line of results. Its figures are those after the first two columns."""

    size: int
    iterations: int
    figures: Sequence[float]

    @property
    def mib_per_second(self) -> float:
        return self.figures[1]

    @property
    def million_per_second(self) -> float:
        return self.figures[2]

    @property
    def median_microseconds(self) -> float:
        return self.figures[2]

    @property
    def tail_microseconds(self) -> float:
        """The 99th percentile."""
        return self.figures[5]


def commands(pair: Pair, tool: str, arguments: Sequence[Argument], port: int,
             rdma_cm: bool) -> tuple[list[Argument], list[Argument]]:
    """Return the server's and the client's. Without rdma_cm they connect their QPs by hand."""
    common: list[Argument] = [tool, *(["-R"] if rdma_cm else []), "-F", "-p", port, *arguments]
    return ([*common, "-d", pair.server.device],
            [*common, "-d", pair.client.device, pair.server.ipv4])


def run(pair: Pair, tool: str, arguments: Sequence[Argument] = (), timeout: float = 120,
        port: int = PORT, rdma_cm: bool = True, timed: bool = True,
        watch: Optional[Callable[[Process], None]] = None, **options: Any) -> Process:
    """Run a tool's server and client, and return the client.

    watch and the options are those of Pair.converse().
    A timed run is repeated if perftest could not calibrate its clock, and so printed zeros.
    """
    serve, call = commands(pair, tool, arguments, port, rdma_cm)
    if watch:
        call = [*cpu_load.LINE_BY_LINE, *call]
    for _ in range(_TRIES):
        client = pair.converse(serve, call, port, timeout, watch, **options)[1]
        if not timed or _UNCALIBRATED not in client.stderr:
            break
    return client


def rows(client: Process) -> list[Row]:
    found = [Row(int(size), int(iterations), [float(word) for word in figures.split()])
             for size, iterations, figures in _ROW.findall(client.stdout)]
    if not found:
        raise CommandFailed(f"no results from: {client}")
    return found
