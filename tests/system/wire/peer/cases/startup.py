# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""MPA start-up, with the driver in either role."""

from .. import mpa, rdmap
from ..agent import WR_SEND
from ..connection import Connection
from ..mpa import CRC, REPLY_KEY, REQUEST_KEY, Startup, Terms
from ..rdmap import ReadRequest, Segment
from . import Rig, noise

# zwarp's offer of its extensions, in the reserved bits of a request.
OFFER = 0x05
WRITE_RTR = Terms(peer_to_peer=True, write_rtr=True)
READ_RTR = Terms(peer_to_peer=True, read_rtr=True)


def works(rig: Rig, peer: Connection) -> None:
    rig.send_out(peer)
    rig.send_in(peer)


def case_request_is_revision_2_with_an_offer(rig: Rig) -> None:
    for strict, reserved in ((0, OFFER), (1, 0)):
        rig.set_parameter("strict", strict)
        question, answer = noise(255), noise(255)
        peer, request = rig.be_called(question)
        terms = Terms(8, 8, peer_to_peer=True, send_rtr=True, write_rtr=True, read_rtr=True)
        assert request == Startup(2, CRC | reserved, terms, question), request
        peer.expect_silence()
        peer.send_startup(REPLY_KEY, Startup(2, CRC, WRITE_RTR, answer))
        assert peer.expect(rdmap.WRITE).payload == b""
        assert rig.agent.expect_event("ESTABLISHED") == answer
        works(rig, peer)
        rig.reset()


def case_echoed_offer_is_a_plain_peer(rig: Rig) -> None:
    peer = rig.respond(CRC | OFFER)
    rig.send_out(peer, 5000)
    assert peer.largest_fpdu <= 1460


def case_initiator_sends_read_rtr(rig: Rig) -> None:
    peer, _ = rig.be_called()
    peer.send_startup(REPLY_KEY, Startup(2, CRC, READ_RTR))
    request = ReadRequest.decode(peer.expect(rdmap.READ_REQUEST).payload)
    assert request.size == 0
    peer.send(request.response(b""))
    rig.agent.expect_event("ESTABLISHED")
    works(rig, peer)


def case_initiator_takes_a_revision_1_reply(rig: Rig) -> None:
    peer, _ = rig.be_called()
    peer.send_startup(REPLY_KEY, Startup(1, CRC, None, b"answer"))
    assert rig.agent.expect_event("ESTABLISHED") == b"answer"
    works(rig, peer)


def case_initiator_retries_with_revision_1(rig: Rig) -> None:
    peer, _ = rig.be_called(b"question")
    peer.tcp.close()
    peer, request = rig.answer()
    assert (request.revision, request.terms, request.private_data) == (1, None, b"question")
    peer.send_startup(REPLY_KEY, Startup())
    rig.agent.expect_event("ESTABLISHED")
    works(rig, peer)


def case_initiator_is_rejected(rig: Rig) -> None:
    peer, _ = rig.be_called()
    peer.send_startup(REPLY_KEY, Startup(2, CRC | mpa.REJECT, Terms(), b"no room"))
    assert rig.agent.expect_event("REJECTED") == b"no room"
    peer.expect_close()


def case_responder_waits_for_the_first_fpdu(rig: Rig) -> None:
    for request in (Startup(1, CRC, None, noise(255)), Startup(2, CRC, Terms(), noise(3))):
        peer, reply = rig.handshake(request, noise(255))
        assert (reply.revision, reply.flags) == (request.revision, CRC), reply
        assert (reply.terms is None) == (request.terms is None), reply
        rig.agent.expect_event("ESTABLISHED")
        early = rig.agent.region(b"early")
        rig.agent.post(WR_SEND, early)
        peer.expect_silence()
        rig.send_in(peer)
        assert peer.expect(rdmap.SEND).payload == b"early"
        rig.agent.expect_completion("send", early)
        rig.reset()


def case_responder_takes_either_rtr(rig: Rig) -> None:
    for terms in (WRITE_RTR, READ_RTR):
        peer, reply = rig.handshake(Startup(2, CRC, terms))
        assert reply.terms and reply.terms.peer_to_peer and reply.terms.ord <= terms.ird, reply
        peer.expect_silence()
        if terms.write_rtr:
            assert reply.terms.write_rtr
            peer.send(Segment(rdmap.WRITE))
        else:
            assert reply.terms.read_rtr
            request = ReadRequest(sink_stag=7, sink_offset=9)
            peer.send(Segment(rdmap.READ_REQUEST, request.encode()))
            assert peer.receive() == request.response(b"")
        rig.agent.expect_event("ESTABLISHED")
        works(rig, peer)
        rig.reset()


def case_responder_ignores_other_reserved_bits(rig: Rig) -> None:
    """The offer is one exact pattern, and with strict=1 not even that is answered."""
    for strict, reserved in ((0, 0x01), (0, 0x04), (0, 0x08), (0, 0x0F), (1, OFFER)):
        rig.set_parameter("strict", strict)
        _, reply = rig.handshake(Startup(2, CRC | reserved, Terms()), b"answer")
        assert reply.flags == CRC, reply
        rig.reset()


def case_responder_rejects(rig: Rig) -> None:
    peer = rig.open_tcp()
    peer.send_startup(REQUEST_KEY, Startup())
    rig.agent.request()
    rig.agent.call("reject", b"no room")
    reply = peer.receive_startup(REPLY_KEY)
    assert reply.flags & mpa.REJECT and reply.private_data == b"no room", reply
    peer.expect_close()


def case_responder_drops_a_wrong_key(rig: Rig) -> None:
    peer = rig.open_tcp()
    peer.send_startup(REPLY_KEY, Startup(private_data=b"unseen"))
    peer.expect_close()
    works(rig, rig.initiate())


def case_crc_is_on_if_either_end_asks(rig: Rig) -> None:
    for connect in (rig.initiate, rig.respond):
        for ours, theirs in ((0, 0), (CRC, 0), (0, 1)):
            rig.set_parameter("crc", theirs)
            peer = connect(ours)
            assert peer.crc == bool(ours or theirs)
            works(rig, peer)
            rig.reset()
