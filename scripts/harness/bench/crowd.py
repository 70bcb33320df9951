# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Connections and memory in bulk (tests/verbs/crowd.cpp), and what they cost the kernel."""

import re
from collections import Counter

from ..guest.guest import Guest
from ..guest.network import Pair
from .turn import KIB

PAGE = 4 * KIB
# A message that is copied, and one that is sent by reference.
SIZES = (100, 32 * KIB + 1)


class Crowd:
    """One process with both ends of every connection."""

    def __init__(self, pair: Pair, port: int) -> None:
        self.guest = pair.server.guest
        self.process = self.guest.spawn(pair.verbs_test("--port", port, "crowd"), stdin="pipe")
        self._commands = 0

    def do(self, command: str, number: int = 0) -> float:
        """Return the seconds that it took. The program itself gives up on a stall."""
        self._commands += 1
        self.process.send(f"{command} {number}\n".encode())
        return int(self.process.expect(rf"^done {self._commands} in (\d+) us$", 3600)[1]) / 1e6

    def carry(self) -> None:
        for size in SIZES:
            self.do("carry", size)

    def finish(self) -> None:
        self.process.close_input()
        self.process.wait(900)

    def ring_bytes(self) -> int:
        """Return the size of the queues that it has mapped."""
        maps = self.guest.read(f"/proc/{self.process.pid}/maps")
        return sum(int(end, 16) - int(start, 16)
                   for start, end in re.findall(r"(?m)^(\w+)-(\w+) .*/uverbs\d+$", maps))


def slab_objects(guest: Guest) -> Counter[str]:
    """The counts are exact only with slub_debug, which also keeps caches from being merged."""
    rows = map(str.split, guest.read("/proc/slabinfo").splitlines()[2:])
    return Counter({row[0]: int(row[1]) for row in rows})


def slab_growth(guest: Guest, before: Counter[str]) -> dict[str, int]:
    """Return the bytes that each cache has gained, without slub_debug's padding."""
    objects = slab_objects(guest)
    objects.subtract(before)
    return {name: count * int(guest.read(f"/sys/kernel/slab/{name}/object_size"))
            for name, count in objects.items() if count}


def kernel_bytes(guest: Guest, slabs: bool = True) -> int:
    """Return all memory that is neither free, nor a program's, nor a file's."""
    guest.write("/proc/sys/vm/stat_refresh", 1)
    zones = guest.read("/proc/zoneinfo")

    def pages(name: str) -> int:
        return sum(map(int, re.findall(rf"(?m)^ +{name} +(\d+)$", zones)))

    # "count" is the free pages that a CPU keeps at hand.
    others = ["nr_free_pages", "count:", "nr_anon_pages", "nr_file_pages"]
    if not slabs:
        others += ["nr_slab_reclaimable", "nr_slab_unreclaimable"]
    return PAGE * (pages("managed") - sum(map(pages, others)))
