# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The module's sockets fall under the network policy of the process that they serve."""

import re

import pytest

import stock
from harness import host
from test_doctor_path import Host

USER = host.NOBODY
CGROUPS = "/sys/fs/cgroup"


@pytest.fixture
def open_pair(pair):
    """Without udev, only root could open the devices."""
    pair.server.guest.run("chmod a+rw /dev/infiniband/*")
    return pair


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


def prohibit_by_rule(node):
    rule = f"uidrange {USER}-{USER} prohibit"
    node.ip(f"rule add {rule}", family="-6")
    node.guest.undo.callback(node.run, f"ip -6 rule del {rule}")


def prohibit_by_firewall(node):
    firewall = Host(node)
    firewall.filter(f"meta nfproto ipv6 meta skuid {USER} drop", hook="filter hook output")
    node.guest.undo.callback(firewall.as_root, "nft flush ruleset")


@stock.mainly_newest_kernel
@pytest.mark.parametrize("prohibit", [prohibit_by_rule, prohibit_by_firewall])
def test_user_who_is_prohibited_sends_nothing(open_pair, port, prohibit):
    """The policy is about IPv6, so that the programs can still meet over IPv4."""
    server, client = open_pair
    prohibit(client)
    for offset, kind in enumerate(["rc", "ud"]):
        common = [f"ibv_{kind}_pingpong", "-e", "-g", 1, "-s", 1024, "-p", port + offset]
        listener = server.spawn([*common, "-d", server.device], user=USER)
        server.wait_for_listener(port + offset, listener)
        client.spawn([*common, "-d", client.device, server.ipv4], user=USER)
        server.guest.until("a QP in RTS", lambda: client.run(
            f"rdma resource show qp link {client.device}/1").stdout.count("RTS") > offset)

    # Root, on the same devices, is not held back, and meanwhile the user has had time to fail.
    for offset, kind in enumerate(["rc", "ud"]):
        stock.pingpong(open_pair, port + 2 + offset, kind, 1024, "-e", gid=1, count=5)
    assert server.counters()["rx_placed_bytes"] == 2 * 5 * 1024


@stock.mainly_newest_kernel
def test_other_namespaces_are_not_shown_a_qps_addresses(pair, port):
    server, client = pair
    holder = server.spawn(["ibv_ud_pingpong", "-d", server.device, "-p", port])
    server.wait_for_listener(port, holder)

    def shown(place):
        listing = place.run(["rdma", "-dd", "resource", "show", "qp"], user=USER).stdout
        assert "type UD" in listing
        return server.ipv4 in listing

    assert [shown(server), shown(server.guest), shown(client)] == [True, True, False]
