# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Many QPs and large regions: that they work, and their cost. scripts/bench --scale times them."""

import re
import time

import pytest

from harness.bench import crowd
from harness.bench.crowd import PAGE
from harness.bench.turn import KIB, MIB

pytestmark = pytest.mark.kernels("6.12", "7.3")

TRACING = "/sys/kernel/tracing"
# What the rest of the kernel may take or give back between two readings.
NOISE = MIB // 2
SOCKETS = ("TCP", "TCPv6", "sock_inode_cache")


class Meter:
    def __init__(self, guest):
        self.guest = guest
        self.slabs = crowd.slab_objects(guest)
        self.pages = crowd.kernel_bytes(guest, slabs=False)

    def growth(self):
        """Return the bytes that the kernel has taken since, by slab cache and as "pages"."""
        return {"pages": crowd.kernel_bytes(self.guest, slabs=False) - self.pages,
                **crowd.slab_growth(self.guest, self.slabs)}


def watch_module(guest):
    """Trace each run of one of the module's work items or timers."""
    size, start = re.search(r"(?m)^zwarp (\d+) .* (0x\w+)", guest.read("/proc/modules")).groups()
    ours = f"function >= {start} && function < {int(start, 16) + int(size):#x}"
    for event in ("workqueue/workqueue_execute_start", "timer/timer_expire_entry",
                  "timer/hrtimer_expire_entry"):
        guest.undo.callback(guest.write, f"{TRACING}/events/{event}/filter", 0)
        guest.write(f"{TRACING}/events/{event}/filter", ours)
        guest.override(f"{TRACING}/events/{event}/enable", 1)


def first_runs(guest):
    """Leave out kmod/net/netns.c's watch, which runs once a second however many QPs there are."""
    found = guest.run(["grep", "-v", "-m20", "-e", "^#", "-e", r"function watch \[zwarp\]$",
                       f"{TRACING}/trace"], check=False)
    assert not found.stderr
    return found.stdout.splitlines()


def test_many_qps(pair, guest, port, soak):
    """The counts are of connections, and so of QPs on each of the two devices."""
    few, many, idle_seconds = (400, 4096, 70) if soak else (20, 64, 1)
    program = crowd.Crowd(pair, port)
    program.do("reserve", many)
    program.do("connect", 2)
    program.carry()

    meter, rings, costs = Meter(guest), program.ring_bytes(), {}
    for count in (few, many):
        program.do("connect", count)
        program.carry()
        time.sleep(0.5)
        growth, added = meter.growth(), 2 * (count - 2)
        whole = sum(growth.values()) / added
        sockets = sum(growth.get(name, 0) for name in SOCKETS)
        apart = (program.ring_bytes() - rings + sockets) / added
        print(f"{count} connections: {whole / KIB:.1f} KiB a QP, of which {apart / KIB:.1f} are "
              "its rings and socket")
        costs[count] = whole, whole - apart
    assert guest.run(["rdma", "resource", "show"]).stdout.count(f" qp {many} ") == 2
    for node in pair:
        assert node.counters()["tx_zerocopy_bytes"] >= 2 * many * max(crowd.SIZES)

    # The debug kernel pads every object, holds freed ones back, and cannot trace.
    if not guest.kernel.instrumented:
        assert costs[many][1] < 64 * KIB
        assert costs[many][0] < 1.1 * costs[few][0] + NOISE / (2 * few)

        watch_module(guest)
        time.sleep(idle_seconds)
        runs = first_runs(guest)
        assert not runs, "\n".join([*runs, *(str(node.counters()) for node in pair),
                                    guest.read("/proc/net/softnet_stat")])
        program.do("carry", min(crowd.SIZES))
        program.do("disconnect")
        assert first_runs(guest), "the trace sees nothing"
    program.finish()


def test_large_regions(pair, guest, port, soak):
    """A page costs a pointer, and at worst an entry of ib_core's scatter list: 40 bytes."""
    program = crowd.Crowd(pair, port)
    for size in (100 * MIB, 1024 * MIB) if soak else (100 * MIB,):
        program.do("map", size)
        meter = Meter(guest)
        program.do("register")
        program.do("reach")
        cost = sum(meter.growth().values())
        print(f"{size // MIB} MiB: {cost // KIB} KiB, or {cost / (size / PAGE):.1f} bytes a page")
        assert cost < 40 * size / PAGE + NOISE or guest.kernel.instrumented
        program.do("unmap")
    program.finish()
