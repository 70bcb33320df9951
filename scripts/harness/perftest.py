# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Running perftest's tools between two nodes, and reading their tables."""

import re
from dataclasses import dataclass
from typing import Any, Sequence

from .host import Argument
from .network import Pair
from .process import CommandFailed, Process

PORT = 18515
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


def run(pair: Pair, tool: str, arguments: Sequence[Argument] = (), timeout: float = 120,
        port: int = PORT, rdma_cm: bool = True, timed: bool = True,
        **options: Any) -> Process:
    """Run a tool's server and client, and return the client.

    Without rdma_cm they connect their QPs by hand. The options are those of Shell.spawn().
    A timed run is repeated if perftest could not calibrate its clock, and so printed zeros.
    """
    common: list[Argument] = [tool, *(["-R"] if rdma_cm else []), "-F", "-p", port, *arguments]
    for _ in range(_TRIES):
        client = pair.converse([*common, "-d", pair.server.device],
                               [*common, "-d", pair.client.device, pair.server.ipv4],
                               port, timeout, **options)[1]
        if not timed or _UNCALIBRATED not in client.stderr:
            break
    return client


def rows(client: Process) -> list[Row]:
    found = [Row(int(size), int(iterations), [float(word) for word in figures.split()])
             for size, iterations, figures in _ROW.findall(client.stdout)]
    if not found:
        raise CommandFailed(f"no results from: {client}")
    return found
