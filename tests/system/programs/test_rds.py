# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The kernel's RDS sockets, which take only a RoCE link."""

import sys

import pytest

from harness.guest import drivers
from support import cuts, rds_peer, storage

pytestmark = [pytest.mark.roce(only=True), pytest.mark.networks("side_by_side", "two_guests")]

COUNT = 700
BYTES = COUNT // len(rds_peer.SIZES) * sum(rds_peer.SIZES)


@pytest.fixture(autouse=True)
def rds(pair):
    """Its connections last until it is unloaded."""
    for guest in pair.guests:
        guest.run(["modprobe", "rds_rdma"])
    yield
    for guest in pair.guests:
        guest.stop_processes()
    # The order is that of Documentation/storage.md.
    with cuts.link_down(pair, pair.client), cuts.link_down(pair, pair.server):
        for node in pair:
            node.guest.until("end to RDS's QPs", lambda: "rds_rdma" not in node.run(
                ["rdma", "resource", "show", "qp"]).stdout)
        for node in pair:
            node.run(["rdma", "link", "delete", node.device])
    for guest in pair.guests:
        guest.run(["rmmod", "rds_rdma", "rds"])
    for node in pair:
        node.guest.until("carrier", lambda: "state UP" in node.run(
            ["ip", "link", "show", node.netdev]).stdout)


def start(node, role, port, peer, peer_port, count):
    process = node.spawn([sys.executable, "-I", "-S", "tests/system/support/rds_peer.py", role,
                          node.ipv4, port, peer.ipv4, peer_port, count], stdin="pipe")
    process.expect("^bound$")
    return process


class Flood:
    """Messages for a receiver that reads none until the sender has had to wait."""

    def __init__(self, source, sink, port):
        # Between two addresses of one host, Linux never wakes a sender that blocks. So also on rxe.
        role = "send_polling" if source is not sink and source.guest is sink.guest else "send"
        self._receiver = start(sink, "receive", port, source, port + 1, COUNT)
        self._sender = start(source, role, port + 1, sink, port, COUNT)
        source.guest.until("congestion", lambda: "congested" in self._sender.stdout
                           or "rds_cong_wait" in source.read(f"/proc/{self._sender.pid}/stack"), 30)

    def finish(self):
        self._receiver.close_input()
        assert f"verified {BYTES}\n" in self._receiver.wait(120).stdout
        self._sender.close_input()
        self._sender.wait()


def test_messages(pair, port):
    with storage.carrying(pair, BYTES):
        Flood(pair.client, pair.server, port).finish()
        Flood(pair.server, pair.client, port + 2).finish()
    storage.expect_no_errors(pair)


@pytest.mark.networks("side_by_side")
def test_messages_to_its_own_address(pair, port):
    with storage.carrying([pair.server], BYTES):
        Flood(pair.server, pair.server, port).finish()


def test_reads_and_writes(pair, port):
    """RDS registers memory from address 0, wherever in a page it starts."""
    server, client = pair
    rounds = 10
    with storage.carrying(pair, rounds * rds_peer.REGION):
        borrower = start(server, "borrow", port, client, port + 1, rounds)
        lender = start(client, "lend", port + 1, server, port, rounds)
        assert f"verified {rounds * rds_peer.REGION}\n" in lender.wait().stdout
        borrower.close_input()
        borrower.wait()
    storage.expect_no_errors(pair)


@pytest.mark.parametrize("cut", [cuts.link_down, cuts.reset])
def test_no_message_is_lost_in_a_cut(pair, port, cut):
    for guest in pair.guests:  # of two, the other keeps its carrier
        drivers.set_parameters(guest, peer_timeout=3)
    flood = Flood(pair.client, pair.server, port)
    storage.expect_hang_up(pair, cut, 10)
    with storage.carrying([pair.server], BYTES // 2):
        flood.finish()


@pytest.mark.parametrize("end", ["client", "server"])
def test_removal(pair, port, end):
    node = getattr(pair, end)
    flood = Flood(pair.client, pair.server, port)
    node.run(["rdma", "link", "delete", node.device], timeout=15)
    drivers.attach(node, node.driver)
    with storage.carrying([pair.server], BYTES // 2):
        flood.finish()
