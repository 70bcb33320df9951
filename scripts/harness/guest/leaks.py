# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Checks that a guest is as clean after a test as it was before."""

import re
import time
from typing import Callable

from ..cli import HarnessError
from .guest import Guest

# Closing is partly deferred to workers and RCU.
_PATIENCE_SECONDS = 15
KMEMLEAK = "/sys/kernel/debug/kmemleak"
# What the kernel keeps on a RoCE port.
_QP1 = {"pd": 1, "cq": 1, "qp": 1}


class Leak(HarnessError):
    """Something outlived the programs or the driver that made it."""


def rdma_objects(guest: Guest) -> str:
    """Return the devices that still have a QP, CQ, region or the like, with their counts."""
    def has_objects(line: str) -> bool:
        _, device, counts = line.split(": ", 2)
        found = {name: count for name, count in _numbers(counts).items() if count}
        return bool(found) and not (found == _QP1 and "GSI" in guest.run(
            ["rdma", "resource", "show", "qp", "link", f"{device}/1"], check=False).stdout)

    return "\n".join(filter(has_objects, guest.run(["rdma", "resource"]).stdout.splitlines()))


def holdings(guest: Guest) -> dict[str, int]:
    """Count what a driver can lose without any tool showing it."""
    # These two are for all namespaces, and include sockets that were never connected.
    tcp = _numbers(guest.read("/proc/net/sockstat").partition("TCP:")[2].partition("\n")[0])
    guest.write("/proc/sys/vm/stat_refresh", 1)
    memory = _numbers(guest.read("/proc/vmstat"))
    return {"open TCP sockets": tcp["alloc"] - tcp["orphan"],
            "pinned pages": memory["nr_foll_pin_acquired"] - memory["nr_foll_pin_released"]}


def check_objects(guest: Guest) -> None:
    """Raise if an RDMA object has outlived the programs."""
    _await_nothing(guest, "after every program has ended", lambda: rdma_objects(guest))


def check_holdings(guest: Guest, before: dict[str, int]) -> None:
    """Raise if a socket or a pinned page has outlived the drivers.

    Objects left in a driver's slab caches show as a kernel warning when it is unloaded.
    """
    def growth() -> str:
        return ", ".join(f"{count - before[name]} {name}"
                         for name, count in holdings(guest).items() if count > before[name])

    _await_nothing(guest, "after the drivers were unloaded", growth)


def scan_heap(guest: Guest) -> None:
    """Have the debug kernel's kmemleak look for memory that nothing points to."""
    # It reports an object that is five seconds old and that two scans found unchanged.
    time.sleep(5)
    guest.run(f"echo scan >{KMEMLEAK} && echo scan >{KMEMLEAK}", timeout=120)
    if report := guest.read(KMEMLEAK):
        raise Leak(f"kmemleak found:\n{report[:8000]}")


def _numbers(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+) (-?\d+)", text)}


def _await_nothing(guest: Guest, when: str, remains: Callable[[], str]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS * guest.kernel.slowdown
    while found := remains():
        if time.monotonic() > deadline:
            raise Leak(f"left {when}: {found}")
        time.sleep(0.1)
