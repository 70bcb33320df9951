# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""rdma_cm hears of a connection's end as soon on a RoCE link as on an iWARP link.

ib_cm would never tell of most of these, and of the rest only if its datagrams got through.
"""

import pytest

from harness.guest import drivers
from support import cuts, verbs

pytestmark = [pytest.mark.roce, pytest.mark.long, pytest.mark.networks("side_by_side")]

PEER_TIMEOUT = 2
# What the manual promises, in seconds. A carrier may be lost for CARRIER_GRACE.
LIMIT = 5
CARRIER_GRACE = 2

with_or_without_udp = pytest.mark.parametrize("udp", [True, False], ids=["udp", "no_udp"])


def drop_datagrams(pair):
    guest = pair.server.guest
    guest.run(["modprobe", "--all", "sch_ingress", "cls_u32", "act_gact"])
    for node in pair:
        node.run(["tc", "qdisc", "add", "dev", node.netdev, "ingress"])
        guest.undo.callback(node.run, ["tc", "qdisc", "del", "dev", node.netdev, "ingress"])
        node.run(f"tc filter add dev {node.netdev} ingress protocol ip u32 "
                 "match ip protocol 17 0xff action drop")


def start(pair, case, udp, peer_timeout=0):
    drivers.set_parameters(pair.server.guest, peer_timeout=peer_timeout)
    process = verbs.start_until_ready(pair, case)
    if not udp:
        drop_datagrams(pair)
    return process


def expect_disconnection(process, seconds):
    process.close_input()
    verbs.await_cue(process, "disconnected", seconds)
    verbs.expect_all_passed(process.wait(verbs.TIMEOUT))


@with_or_without_udp
def test_peer_gives_up_its_qp(pair, udp):
    expect_disconnection(start(pair, "partings", udp), LIMIT)


@with_or_without_udp
@pytest.mark.parametrize("victim", [0, 1], ids=["server", "client"])
def test_peer_is_killed(pair, port, victim, udp):
    drivers.set_parameters(pair.server.guest, peer_timeout=0)
    ends = verbs.start_stream(pair, port)
    for process in ends:
        process.expect("^streaming$", verbs.TIMEOUT)
    if not udp:
        drop_datagrams(pair)
    ends[victim].kill()
    ends[1 - victim].expect(r"^flushed \d+ requests and [1-9]\d* receives$", LIMIT)


@with_or_without_udp
def test_tcp_connection_is_reset(pair, udp):
    process = start(pair, "outage/cut", udp)
    pair.client.run(["ss", "--tcp", "--kill", "state", "established", "src", pair.client.ipv4])
    expect_disconnection(process, LIMIT)


def test_peer_falls_silent(pair):
    process = start(pair, "outage/cut", udp=True, peer_timeout=PEER_TIMEOUT)
    with cuts.silence(pair, None):
        expect_disconnection(process, 2 * PEER_TIMEOUT + LIMIT)
    assert [node.counter("peer_timeouts") for node in pair] == [2, 2]


def test_interface_goes_down(pair):
    process = start(pair, "outage/cut", udp=True)
    with cuts.link_down(pair, pair.client):
        expect_disconnection(process, CARRIER_GRACE + LIMIT)
