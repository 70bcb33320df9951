# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What start-up agrees on, and start-ups that go wrong or are cut short."""

import socket
import struct

from .. import mpa, rdmap
from ..agent import QP_FATAL, WR_READ
from ..connection import Connection
from ..mpa import CRC, REPLY_KEY, REQUEST_KEY, Startup, Terms
from ..rdmap import ReadRequest, Segment
from . import Rig, noise
from .faults import expect_broken, expect_terminate
from .startup import WRITE_RTR, works

SEND_RTR = Terms(peer_to_peer=True, send_rtr=True)
UNLIMITED = 0x3FFF
# The agent's IRD and ORD, the driver's largest, and the private bytes that rdma_cm can carry.
DEPTH, MAX_DEPTH, CM_PRIVATE = 8, 128, 255

BAD_STARTUPS = (struct.pack("!BBH", CRC, 0, 0), struct.pack("!BBH", CRC, 3, 0),
                struct.pack("!BBH", CRC, 1, 513),
                struct.pack("!BBH", CRC | mpa.ENHANCED, 2, 3) + bytes(3))


def expect_read_depth(rig: Rig, peer: Connection, depth: int) -> None:
    sink = rig.agent.region(bytes(1))
    for _ in range(depth + 1):
        rig.agent.post(WR_READ, sink, 1, 2)
    oldest, *_ = [peer.expect(rdmap.READ_REQUEST) for _ in range(depth)]
    peer.expect_silence(0.05)
    peer.send(ReadRequest.decode(oldest.payload).response(b"x"))
    peer.expect(rdmap.READ_REQUEST)


def case_initiator_sends_send_rtr(rig: Rig) -> None:
    peer, _ = rig.be_called()
    peer.send_startup(REPLY_KEY, Startup(2, CRC, SEND_RTR))
    assert peer.receive() == Segment(rdmap.SEND, msn=1)
    rig.agent.expect_event("ESTABLISHED")
    rig.agent.call("idle")
    works(rig, peer)


def case_initiator_sends_one_rtr_of_several(rig: Rig) -> None:
    peer, _ = rig.be_called()
    peer.send_startup(REPLY_KEY, Startup(2, CRC, Terms(4, 4, True, True, True, True)))
    rtr = peer.expect(rdmap.WRITE)
    assert rtr.stag and not rtr.payload, "some adapters refuse STag 0, even with no payload"
    rig.agent.expect_event("ESTABLISHED")
    works(rig, peer)


def case_initiator_sends_no_rtr_unless_peer_to_peer(rig: Rig) -> None:
    for reply in (Startup(2, CRC, Terms(write_rtr=True)), Startup(2, CRC)):
        peer, _ = rig.be_called()
        peer.send_startup(REPLY_KEY, reply)
        rig.agent.expect_event("ESTABLISHED")
        works(rig, peer)
        rig.reset()


def case_initiator_cannot_meet_the_terms(rig: Rig) -> None:
    for terms, code in ((WRITE_RTR._replace(ord=MAX_DEPTH + 1), 6), (Terms(peer_to_peer=True), 7)):
        peer, _ = rig.be_called()
        peer.send_startup(REPLY_KEY, Startup(2, CRC, terms))
        expect_terminate(peer, (2, 0, code))
        rig.agent.expect_event("ESTABLISHED")
        rig.agent.expect_async_event(QP_FATAL)
        expect_broken(rig)
        rig.reset()


def case_initiator_adopts_the_depths(rig: Rig) -> None:
    """It lowers its ORD to the reply's IRD, and raises its IRD to the reply's ORD."""
    for terms, reads_out, reads_in in ((Terms(2, 20), 2, 20),
                                       (Terms(UNLIMITED, UNLIMITED), DEPTH, DEPTH)):
        peer, _ = rig.be_called()
        peer.send_startup(REPLY_KEY, Startup(2, CRC, terms))
        rig.agent.expect_event("ESTABLISHED")
        expect_read_depth(rig, peer, reads_out)
        read = Segment(rdmap.READ_REQUEST, ReadRequest().encode())
        peer.tcp.sendall(b"".join(peer.frame(peer.numbered(read)) for _ in range(reads_in)))
        for _ in range(reads_in):
            peer.expect(rdmap.READ_RESPONSE)
        rig.reset()


def case_responder_answers_the_depths(rig: Rig) -> None:
    for asked, granted in ((Terms(2, 3), Terms(DEPTH, 2)), (Terms(500, 500), Terms(DEPTH, DEPTH)),
                           (Terms(UNLIMITED, 3), Terms(DEPTH, UNLIMITED)),
                           (Terms(3, UNLIMITED), Terms(UNLIMITED, 3))):
        peer, reply = rig.handshake(Startup(2, CRC, asked))
        assert reply.terms == granted, reply
        peer.send(Segment(rdmap.WRITE))
        expect_read_depth(rig, peer, min(asked.ird, DEPTH))
        rig.reset()


def case_responder_takes_send_rtr(rig: Rig) -> None:
    peer, reply = rig.handshake(Startup(2, CRC, SEND_RTR))
    assert reply.terms == SEND_RTR._replace(ird=DEPTH), reply
    rig.agent.expect_event("ESTABLISHED")
    receive = rig.post_receive(4)
    peer.send(Segment(rdmap.SEND))
    peer.send(Segment(rdmap.SEND, b"real"))
    rig.expect_received(receive, b"real")
    works(rig, peer)


def case_responder_names_an_rtr_only_if_peer_to_peer(rig: Rig) -> None:
    for asked, granted in ((Terms(peer_to_peer=True), WRITE_RTR),
                           (Terms(4, 4, True, True, True, True), WRITE_RTR),
                           (Terms(4, 4, False, True, True, True), Terms())):
        _, reply = rig.handshake(Startup(2, CRC, asked))
        assert reply.terms == granted._replace(ird=DEPTH), reply
        rig.reset()


def case_responder_answers_plain_with_plain(rig: Rig) -> None:
    peer, reply = rig.handshake(Startup(2, CRC, None, b"question"))
    assert reply == Startup(2, CRC), reply
    rig.send_in(peer)


def case_more_private_data_than_rdma_cm_carries(rig: Rig) -> None:
    startup = Startup(1, CRC, None, bytes(511) + b"!")
    peer = rig.open_tcp()
    peer.send_startup(REQUEST_KEY, startup)
    assert peer.receive_startup(REPLY_KEY).flags & mpa.REJECT

    peer, _ = rig.be_called()
    peer.send_startup(REPLY_KEY, startup)
    rig.agent.expect_event("CONNECT_ERROR")
    peer.expect_close()


def case_longest_private_data(rig: Rig) -> None:
    """Only padding is cut off."""
    padded = noise(CM_PRIVATE).ljust(512, b"\0")
    for startup in (Startup(1, CRC, None, padded), Startup(2, CRC, Terms(), padded[:508])):
        passed_on = startup.private_data[:CM_PRIVATE]
        peer = rig.open_tcp()
        peer.send_startup(REQUEST_KEY, startup)
        assert rig.agent.request() == passed_on
        rig.agent.call("accept", b"")
        peer.receive_startup(REPLY_KEY)
        rig.send_in(peer)
        rig.reset()

        peer, _ = rig.be_called()
        peer.send_startup(REPLY_KEY, startup)
        assert rig.agent.expect_event("ESTABLISHED") == passed_on
        works(rig, peer)
        rig.reset()

        peer, _ = rig.be_called()
        peer.send_startup(REPLY_KEY, startup._replace(flags=mpa.REJECT))
        assert rig.agent.expect_event("REJECTED") == passed_on
        peer.expect_close()
        rig.reset()


def case_responder_rejects_enhanced_with_enhanced(rig: Rig) -> None:
    peer, reason = rig.open_tcp(), noise(CM_PRIVATE)
    peer.send_startup(REQUEST_KEY, Startup(2, CRC, WRITE_RTR))
    rig.agent.request()
    rig.agent.call("reject", reason)
    reply = peer.receive_startup(REPLY_KEY)
    assert reply.flags & mpa.REJECT and reply.terms and reply.private_data == reason, reply
    peer.expect_close()


def case_bad_requests(rig: Rig) -> None:
    for rest in BAD_STARTUPS:
        peer = rig.open_tcp()
        peer.tcp.sendall(REQUEST_KEY + rest)
        peer.expect_close()
    rig.handshake(Startup(private_data=b"the first to be announced"))


def case_bad_replies(rig: Rig) -> None:
    for reply in (Startup().encode(REQUEST_KEY), *(REPLY_KEY + rest for rest in BAD_STARTUPS)):
        peer, _ = rig.be_called()
        peer.tcp.sendall(reply)
        rig.agent.expect_event("CONNECT_ERROR")
        peer.expect_close()
        rig.reset()


def case_close_at_each_byte_of_the_request(rig: Rig) -> None:
    request = Startup(2, CRC, WRITE_RTR, b"cut").encode(REQUEST_KEY)
    for size in range(len(request)):
        closed, reset = rig.open_tcp(), rig.open_tcp()
        for peer in (closed, reset):
            peer.tcp.sendall(request[:size])
        reset.hang_up(reset=True)
        closed.tcp.shutdown(socket.SHUT_WR)
        closed.expect_close()
    rig.handshake(Startup(private_data=b"the first to be announced"))


def case_close_at_each_byte_of_the_reply(rig: Rig) -> None:
    reply = Startup(2, CRC, WRITE_RTR, b"cut").encode(REPLY_KEY)
    for size in range(len(reply)):
        peer, _ = rig.be_called()
        peer.tcp.sendall(reply[:size])
        peer.hang_up(reset=size % 2 == 1)
        if not size:
            # Only silence is a reason to try revision 1, and only once.
            rig.answer()[0].tcp.close()
        assert rig.agent.expect_event("REJECTED") == b""
        rig.reset()


def case_close_at_each_byte_of_the_rtr(rig: Rig) -> None:
    rtr = mpa.frame(Segment(rdmap.WRITE).encode(), crc=True)
    for size in range(len(rtr) + 1):
        peer, _ = rig.handshake(Startup(2, CRC, WRITE_RTR))
        peer.tcp.sendall(rtr[:size])
        peer.hang_up(reset=size % 2 == 1)
        rig.agent.expect_event("ESTABLISHED")
        expect_broken(rig)
        rig.reset()


def case_close_before_the_program_answers(rig: Rig) -> None:
    peer = rig.open_tcp()
    peer.send_startup(REQUEST_KEY, Startup(2, CRC, WRITE_RTR))
    rig.agent.request()
    peer.tcp.shutdown(socket.SHUT_WR)
    rig.agent.call("accept", b"")
    rig.agent.expect_event("ESTABLISHED")
    expect_broken(rig)
