# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""How many CPUs a stretch of a run keeps busy, from /proc/stat."""

import re
import time
from typing import NamedTuple, Optional

from ..guest.network import Pair
from ..guest.process import Process

# So that a program announces the start of its run when it happens, and not at its exit.
LINE_BY_LINE = ("stdbuf", "-oL")
# The last reading must come before the run ends, although the announcement took time to arrive.
_SHARE_OF_RUN = 0.85


class Ticks(NamedTuple):
    busy: int
    total: int
    cpus: int
    stolen: int


def parse(stat: str) -> Ticks:
    user, nice, system, idle, iowait, irq, softirq, steal = map(int, stat.split()[1:9])
    busy = user + nice + system + irq + softirq
    return Ticks(busy, busy + idle + iowait + steal, len(re.findall(r"(?m)^cpu\d", stat)), steal)


def busy_cpus(before: Ticks, after: Ticks) -> float:
    return after.cpus * (after.busy - before.busy) / max(after.total - before.total, 1)


def stolen_share(before: Ticks, after: Ticks) -> float:
    return (after.stolen - before.stolen) / max(after.total - before.total, 1)


class Meter:
    """Watches a client, and sums the busy CPUs of both ends' machines during its run.

    The run starts `delay` seconds after the client has printed `announcement`.
    """

    def __init__(self, pair: Pair, announcement: str, seconds: float, delay: float = 0) -> None:
        self._guests = pair.guests
        self._announcement = announcement
        self._seconds = seconds
        self._delay = delay
        self.busy_cpus: Optional[float] = None

    def _read(self) -> list[Ticks]:
        return [parse(guest.read("/proc/stat")) for guest in self._guests]

    def watch(self, client: Process) -> None:
        client.expect(self._announcement, timeout=300)
        end = time.monotonic() + self._delay + self._seconds * _SHARE_OF_RUN
        time.sleep(self._delay)
        before = self._read()
        time.sleep(max(end - time.monotonic(), 0))
        self.busy_cpus = sum(map(busy_cpus, before, self._read()))
