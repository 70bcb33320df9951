# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Endurance: very many connections one after another, and long traffic on a bad link."""

import random
import time

import pytest

from harness.bench import crowd
from harness.bench.turn import KIB, MIB
from harness.guest import drivers

pytestmark = pytest.mark.kernels("6.12", "7.3")

BAD_LINK = "delay 2ms 1ms reorder 5% loss 1% corrupt 0.5%"
# As in tests/verbs/soak.cpp.
EXPOSED_CLASS = 0x20
# Freed objects that the kernel keeps, up to these bounds: 64 socket buffers for each CPU, and
# 64 MiB of vmalloc addresses, of which each of a cycle's eight rings takes 12 KiB.
KEPT_FREE = {"skbuff_head_cache": 128, "vmap_area": 5500}


def live_objects(guest):
    """Leave out what the kernel would give back when short of memory."""
    guest.write("/proc/sys/vm/drop_caches", 2)
    return crowd.slab_objects(guest)


def lasting_growth(guest, before, allowance, seconds):
    """Return the slab caches that stay too much fuller, once deferred freeing has had time."""
    deadline = time.monotonic() + seconds
    while True:
        growth = live_objects(guest) - before
        excess = {name: count for name, count in growth.items()
                  if count > allowance + KEPT_FREE.get(name, 0)}
        if not excess or time.monotonic() > deadline:
            print("most growth:", growth.most_common(8))
            return excess
        time.sleep(0.5)


def test_connection_cycles_leave_nothing(pair, guest, port, soak):
    """Half the cycles are of each kind, so one object lost by either exceeds the allowance."""
    warm_up, cycles, allowance = (200, 10_000, 100) if soak else (20, 120, 40)
    if not soak:  # TIME_WAIT lasts a minute
        for node in pair:
            node.sysctl("net.ipv4.tcp_max_tw_buckets", 0)
    program = crowd.Crowd(pair, port)
    program.do("cycle", warm_up)
    resources = guest.run(["rdma", "resource", "show"]).stdout
    time.sleep(70 if soak else 0.5)
    slabs, memory = live_objects(guest), crowd.kernel_bytes(guest, slabs=False)

    program.do("cycle", cycles)

    # KASAN holds freed objects back, and that kernel has kmemleak instead.
    if not guest.kernel.instrumented:
        assert lasting_growth(guest, slabs, allowance, 120) == {}
        growth = crowd.kernel_bytes(guest, slabs=False) - memory
        print(f"other kernel memory grew by {growth // KIB} KiB")
        assert growth < 2 * MIB
    assert "cm_id 1 " in resources
    assert guest.run(["rdma", "resource", "show"]).stdout == resources
    program.finish()


def spoil_link(pair, one_in):
    """TCP's checksum catches what netem corrupts, so a filter corrupts behind its back.

    The filter clears a byte in one of so many large packets of the exposed connections, and
    mends the checksum. A frame's length can so only shrink: one that grew would leave any
    receiver waiting for the rest. ARP has no checksum, so the neighbours are fixed.
    """
    for node, other in (pair, pair[::-1]):
        address = other.run(["ip", "-brief", "link", "show", other.netdev]).stdout.split()[2]
        node.ip(f"neighbour replace {other.ipv4} lladdr {address} dev {node.netdev}")
        node.guest.undo.callback(node.ip, f"neighbour del {other.ipv4} dev {node.netdev}")
        node.netem(BAD_LINK)
        if one_in:
            node.guest.undo.callback(node.run, f"tc qdisc del dev {node.netdev} ingress")
            node.run(["tc", "-batch", "-"], input=(
                f"qdisc add dev {node.netdev} ingress\n"
                f"filter add dev {node.netdev} ingress protocol ip u32"
                f" match ip dsfield {EXPOSED_CLASS:#x} 0xfc match u16 0x400 0x400 at 2"
                f" action pass random determ pipe {one_in}"
                " action pedit munge offset 600 u8 set 0 pipe action csum tcp\n").encode())


def tcp_counter(pair, name):
    return sum(node.tcp_statistic(name) for node in pair)


def test_mixed_traffic_survives_a_bad_link_and_kills(pair, guest, port, soak):
    """One pair of processes lives to the end, beside a series of short-lived ones."""
    seconds, lives, one_in = (1800, (1800, 10, 30), 500) if soak else (3, (3, 1), 10)
    # The debug kernel lacks the filter's actions.
    filtered = not guest.kernel.instrumented
    drivers.set_parameters(guest, crc=1)
    spoil_link(pair, one_in if filtered else 0)
    before = {name: tcp_counter(pair, name) for name in ("InCsumErrors", "RetransSegs")}

    lanes = [guest.spawn(pair.verbs_test("--port", port + 3 * lane,
                                         "soak", seconds, life, random.getrandbits(31)))
             for lane, life in enumerate(lives)]
    while any(lane.status is None for lane in lanes) and not any(lane.status for lane in lanes):
        time.sleep(1 if soak else 0.1)
        guest.channel.call("ping")  # raises if the guest has hung
    print(*lanes, sep="\n")
    assert not any(lane.status or "FAILED" in lane.output for lane in lanes)

    broken = 0
    for lane in lanes:
        words = lane.expect(r"^survivors saw: (.*)")[1].split()
        seen = dict(zip(words[::2], map(int, words[1::2])))
        assert min(seen["kills"], seen["requests"], seen["bytes"], seen["flushed"]) > 0
        broken += seen["broken"]
    server, client = (node.counters() for node in pair)
    counters = {name: server[name] + client[name] for name in server}
    counters.update({name: tcp_counter(pair, name) - count for name, count in before.items()})
    print(counters)
    assert broken <= counters["crc_errors"], "a connection broke without a cause"
    assert counters["crc_errors"] > 0 or not filtered
    assert min(counters["tx_zerocopy_bytes"], counters["tx_copied_bytes"]) > 0
    if soak:  # a few seconds may pass without
        assert min(counters["InCsumErrors"], counters["RetransSegs"], counters["late_receives"]) > 0
