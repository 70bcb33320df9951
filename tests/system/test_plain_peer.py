# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp against the independent peer in peer/, which sees every byte on the wire."""

import sys
from pathlib import Path

import pytest

import verbs
from peer import mpa, rdmap


def test_peer_agrees_with_the_example_in_rfc_5044():
    """Figure 5 is a Send of 24 zero bytes, behind a marker that its CRC covers."""
    frame = mpa.frame(rdmap.Segment(rdmap.SEND, bytes(24), msn=1).encode(), crc=True)
    assert frame[:-4] == bytes.fromhex("002a4143 00000000 00000000 00000001") + bytes(28)
    assert mpa.crc32c(bytes(4) + frame[:-4]).to_bytes(4, "little") == bytes.fromhex("52239983")


def run_peer(pair, port, *groups):
    server, client = pair
    other_address = "10.0.0.3"
    client.ip(f"address add {other_address}/24 dev {client.netdev}")
    client.guest.undo.callback(client.ip, f"address del {other_address}/24 dev {client.netdev}")
    verbs.expect_all_passed(client.run(
        [sys.executable, "-S", "-m", "peer", verbs.PROGRAM, server.device, verbs.host(server),
         port, client.ipv4, other_address, *groups],
        env={"PYTHONPATH": str(Path(__file__).parent)}, timeout=verbs.TIMEOUT))


@pytest.mark.parametrize("group", ["startup", "traffic", "faults"])
def test_against_the_peer(pair, port, group):
    run_peer(pair, port, group)


def test_rfc7306_rendezvous_and_datagrams(pair, port):
    with verbs.expect_in_log(pair.server.guest, "rfc7306 parameter"):
        run_peer(pair, port, "rfc7306", "rendezvous", "datagrams")
