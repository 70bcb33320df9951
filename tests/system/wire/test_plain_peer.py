# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp against the independent peer in peer/, which sees every byte on the wire."""

import io

import pytest

from support import verbs
from support.plain_peer import run_peer
from wire.peer import markers, rdmap

both_engines = pytest.mark.user_level("namespaces", sanitized=verbs.SANITIZED)


@pytest.mark.parametrize("position, msn, start, crc", [
    (0, 1, "00000000 002a4143 00000000 00000000 00000001 00000000", "52239983"),
    (492, 2, "002a4143 00000000 00000000 00000002 00000000 00000014", "84925898"),
], ids=["figure_5", "figure_6"])
def test_peer_agrees_with_the_examples_in_rfc_5044(position, msn, start, crc):
    """Each is a Send of 24 zero bytes, with a marker that its CRC covers."""
    ulpdu = rdmap.Segment(rdmap.SEND, bytes(24), msn=msn).encode()
    frame = bytes.fromhex(start) + bytes(24) + bytes.fromhex(crc)
    assert markers.frame(ulpdu, True, position) == frame
    assert markers.read_ulpdu(io.BytesIO(frame).read, True, position) == ulpdu


@both_engines
@pytest.mark.parametrize("group", ["startup", "traffic", "faults"])
def test_against_the_peer(pair, port, group):
    run_peer(pair, port, group)


@both_engines
def test_rfc7306_direct_connections_and_datagrams(pair, port):
    with verbs.expect_in_log(pair.server.guest, "rfc7306 parameter"):
        run_peer(pair, port, "rfc7306", "direct", "datagrams")


@both_engines
@pytest.mark.long_in_guests
def test_negotiation_terminates_and_bounds(pair, port):
    with verbs.expect_in_log(pair.server.guest, "sent 512 private bytes"):
        run_peer(pair, port, "negotiation", "terminates", "bounds")


@both_engines
def test_markers_splits_and_gaps(pair, port):
    groups = ["marked", "splits"]
    # A socket shows nothing that lies behind a gap.
    if not pair.native:
        pair.server.guest.run(["modprobe", "--all", "sch_ingress", "cls_u32", "act_gact"])
        groups.append("gaps")
    run_peer(pair, port, *groups)


@both_engines
@pytest.mark.long
def test_half_open_connections(pair, port):
    run_peer(pair, port, "half_open")
