# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Sockets fall under the network policy of the process that they serve."""

import re

import pytest

from harness import host
from support import stock
from support.doctor import Host

USER = host.NOBODY
CGROUPS = "/sys/fs/cgroup"


@pytest.fixture
def open_pair(pair):
    """Without udev, only root could open the devices."""
    if not pair.native:
        pair.server.guest.run("chmod a+rw /dev/infiniband/*")
    return pair


@pytest.mark.roce
def test_connections_have_their_owners_user_and_cgroup(open_pair, port):
    guest = open_pair.server.guest
    guest.run(f"mountpoint -q {CGROUPS} || mount -t cgroup2 none {CGROUPS}")
    guest.run(f"mkdir -p {CGROUPS}/owner")
    as_user = ["sh", "-c", f'echo $$ > {CGROUPS}/owner/cgroup.procs && exec "$@"', "sh",
               "setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
    server, client = open_pair
    by_hand = [*as_user, "ibv_rc_pingpong", "-e", "-g", 0, "-n", 1 << 30, "-p", port]
    managed = [*as_user, "rping", "-p", port + 1, "-a", server.ipv4]
    server.wait_for_listener(port, server.spawn([*by_hand, "-d", server.device]))
    server.wait_for_listener(port + 1, server.spawn([*managed, "-s"]))
    client.spawn([*by_hand, "-d", client.device, server.ipv4])
    client.spawn([*managed, "-c"])

    def owned(node):
        listing = node.run(["ss", "-Htne", "state", "established"]).stdout
        ours = re.findall(rf"uid:{USER} .*cgroup:/owner\b", listing)
        return len(ours) == len(listing.splitlines()) == 2

    for node in open_pair:
        guest.until("two connections of the user's", lambda: owned(node))


def prohibit_by_rule(node, port):
    """This and the next let the programs meet at their own TCP ports."""
    # In a sandbox, the programs' user is its root.
    user = 0 if node.native else USER
    node.ip(f"rule add pref 1 dport {port}-{port + 1} lookup main",
            f"rule add pref 2 uidrange {user}-{user} prohibit")
    node.guest.undo.callback(node.ip, "rule del pref 1", "rule del pref 2")


def prohibit_by_firewall(node, port):
    firewall = Host(node)
    firewall.filter(f"tcp dport {port}-{port + 1} accept", f"meta skuid {USER} drop",
                    hook="filter hook output")
    node.guest.undo.callback(firewall.as_root, "nft flush ruleset")


def start_pingpong(pair, port, kind, user):
    server, client = pair
    common = [f"ibv_{kind}_pingpong", "-e", "-g", 0, "-s", 1024, "-p", port]
    server.wait_for_listener(port, server.spawn([*common, "-d", server.device], user=user))
    client.spawn([*common, "-d", client.device, server.ipv4], user=user)


@pytest.mark.parametrize("prohibit", [prohibit_by_rule, stock.long(prohibit_by_firewall)])
def test_user_who_is_prohibited_sends_nothing_by_hand(open_pair, port, prohibit):
    server, client = open_pair
    prohibit(client, port)
    for offset, kind in enumerate(["rc", "ud"]):
        start_pingpong(open_pair, port + offset, kind, USER)
    server.guest.until("two QPs in RTS", lambda: client.run(
        f"rdma resource show qp link {client.device}/1").stdout.count("RTS") == 2)

    # Root, on the same devices, is not held back, and meanwhile the user has had time to fail.
    for offset, kind in enumerate(["rc", "ud"]):
        stock.pingpong(open_pair, port + 2 + offset, kind, 1024, "-e", count=5)
    assert server.counters()["rx_placed_bytes"] == 2 * 5 * 1024


@pytest.mark.user_level("namespaces")
@pytest.mark.parametrize("role", ["server", "client"])
def test_user_who_is_prohibited_gets_no_connection(open_pair, port, role):
    server, client = open_pair
    user = None if open_pair.native else USER
    prohibit_by_rule(getattr(open_pair, role), port)
    place = ["-s", server.ipv4, "-p", port + 2]
    server.wait_for_listener(port + 2, server.spawn(["rdma_server", *place], user=user))

    assert client.run(["rdma_client", *place], user=user, check=False).status != 0
    assert stock.placed(open_pair) == 0


@pytest.mark.kernels()
@pytest.mark.user_level("namespaces")
def test_user_level_engine_sends_no_datagram_that_is_prohibited(pair, port):
    prohibit_by_rule(pair.client, port)
    start_pingpong(pair, port, "ud", None)
    pair.client.guest.until("a refusal", lambda: "Permission denied" in pair.client.guest.log())
    assert stock.placed(pair) == 0


@pytest.mark.roce
def test_other_namespaces_are_not_shown_a_qps_addresses(pair, port):
    server, client = pair
    holder = server.spawn(["ibv_ud_pingpong", "-d", server.device, "-p", port])
    server.wait_for_listener(port, holder)

    def shown(place):
        listing = place.run(["rdma", "-dd", "resource", "show", "qp"], user=USER).stdout
        assert "type UD" in listing
        return server.ipv4 in listing

    assert [shown(server), shown(server.guest), shown(client)] == [True, True, False]
