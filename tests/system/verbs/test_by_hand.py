# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""QPs that are connected with ibv_modify_qp, and the GIDs that name their ends."""

import contextlib
import copy
import ipaddress
import sys

import pytest

from harness.guest.network import Pair
from support import verbs

GID_SLOTS = 32


@verbs.both_engines
@pytest.mark.delayed
@pytest.mark.roce
def test_connections_and_faults(pair, port, link_type):
    # These do nothing but wait, so they go on meanwhile.
    absent = verbs.start_cases(pair, "absent/peer", options=["--port", port])
    absent_uc = verbs.start_cases(pair, "absent/uc-peer", options=["--port", port + 1])
    refusing = verbs.start_cases(pair, "absent/xrc-initiator", options=["--port", port + 2])
    # On a RoCE link, ib_core refuses a missing GID before the module sees it.
    with (contextlib.nullcontext() if link_type == "zwarp_roce" else
          verbs.expect_in_log(pair.server.guest, "pass a GID index")):
        verbs.run_cases(pair, "by-hand/", "faults/", options=["--by-hand"])
    for process in (absent, absent_uc, refusing):
        verbs.expect_all_passed(process.wait(verbs.TIMEOUT))


@verbs.both_engines
@pytest.mark.long
@pytest.mark.networks("namespaces", "side_by_side")
@pytest.mark.roce
def test_many_more_races_over_ipv6(pair):
    verbs.run_cases(pair, "by-hand/", "very-late/", options=["--by-hand", "--rounds", 200],
                    family="ipv6")


def gid(text):
    return ipaddress.IPv6Address(text if ":" in text else "::ffff:" + text)


def await_gids(node, condition):
    """Wait for the table, as a dictionary of the slots in use, to meet a condition."""
    folder = f"/sys/class/infiniband/{node.device}/ports/1/gids"

    def probe():
        slots = (gid(node.guest.read(f"{folder}/{slot}").strip()) for slot in range(GID_SLOTS))
        table = {slot: found for slot, found in enumerate(slots) if int(found)}
        return condition(table) and table

    return node.guest.until("such GID table", probe)


def test_gid_table_follows_the_addresses(pair):
    server, client = pair
    moved = copy.copy(server)
    moved.ipv4 = "10.0.0.9"
    first, ipv6, added = map(gid, (server.ipv4, server.ipv6, moved.ipv4))

    def change(verb, address):
        server.ip(f"address {verb} {address}/24 dev {server.netdev}")

    def restore():
        server.run(["ip", "-4", "address", "flush", "dev", server.netdev])
        change("add", server.ipv4)

    table = await_gids(server, lambda table: (table.get(0), table.get(1)) == (first, ipv6))
    mac = server.run(["ip", "-brief", "link", "show", server.netdev]).stdout.split()[2]
    assert table[GID_SLOTS - 1].packed == bytes.fromhex(mac.replace(":", "")) + bytes(10)
    server.guest.undo.callback(restore)
    server.sysctl(f"net.ipv4.conf.{server.netdev}.promote_secondaries", 1)

    change("add", moved.ipv4)
    table = await_gids(server, lambda table: added in table.values())
    assert (table[0], table[1]) == (first, ipv6)
    verbs.run_cases(Pair(moved, client), "by-hand/either-side-first", "ud/reply")

    change("del", server.ipv4)
    await_gids(server, lambda table: table.get(0) == added and first not in table.values())

    change("del", moved.ipv4)
    await_gids(server, lambda table: table.get(0) == ipv6 and added not in table.values())


@pytest.mark.every_kernel
def test_a_qps_port_cannot_be_taken_before_it_listens(pair, port):
    server = pair.server
    server.write("/sys/module/zwarp/parameters/ports", f" {port + 1} - {port + 2}\r\n")
    holder = server.spawn(["ibv_rc_pingpong", "-d", server.device, "-g", 0, "-p", port])
    server.wait_for_listener(port, holder)

    thief = server.run([sys.executable, "-I", "-S", "-c", f"""import socket
socket.create_server(("", {port + 1}))"""], check=False)
    assert "Address already in use" in thief.stderr
