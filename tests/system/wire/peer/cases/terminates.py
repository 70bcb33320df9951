# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The Terminates for malformed frames, and each code of the RFCs coming from the peer.

Those for bad keys, buffers and CRCs are in faults.
"""

import itertools
from typing import Iterator

from .. import mpa, rdmap
from ..agent import (FLUSH_ERR, LOC_PROT_ERR, QP_FATAL, REM_ACCESS_ERR, REM_INV_REQ_ERR, REM_OP_ERR,
                     RNR_RETRY_EXC_ERR, WR_READ, WR_SEND, WR_WRITE)
from ..connection import Connection
from ..rdmap import AtomicRequest, ReadRequest, Segment, Terminate
from . import Rig, noise
from .faults import SIZE, expect_broken, expect_terminate, start_read


def in_turn(rig: Rig) -> Iterator[Connection]:
    """Yield connections in either role, of which every second pair has markers."""
    for markers in itertools.cycle((0, 1)):
        for connect in (rig.initiate, rig.respond):
            rig.reset()
            if markers:
                rig.set_parameter("markers", 1)
            yield connect(mpa.CRC | markers * mpa.MARKERS)


def patched(segment: Segment, index: int, value: int) -> bytes:
    ulpdu = bytearray(segment.encode())
    ulpdu[index] = value
    return bytes(ulpdu)


def case_malformed_frames(rig: Rig) -> None:
    send, write = Segment(rdmap.SEND, b"data", msn=1), Segment(rdmap.WRITE, b"data", 1, 2)
    read = Segment(rdmap.READ_REQUEST, ReadRequest().encode(), msn=1)
    atomic = AtomicRequest(1, 1, 1, 0, 0)
    flaws = (
        ((0, 2, 5), patched(send, 1, 0x83)),
        ((0, 2, 6), patched(send, 1, 0x4C)),
        ((0, 2, 6), patched(write, 1, 0x43)),  # a tagged Send
        ((0, 2, 6), write._replace(opcode=rdmap.READ_RESPONSE).encode()),
        ((0, 2, 6), atomic.response(0)._replace(msn=1).encode()),
        ((0, 2, 6), Segment(rdmap.ATOMIC_REQUEST, atomic.encode(), msn=1).encode()),
        ((0, 2, 0xFF), read.encode()[:-1]),
        ((1, 1, 4), patched(write, 0, 0xC2)),
        ((1, 2, 1), patched(send, 9, 4)),
        ((1, 2, 3), send._replace(msn=0).encode()),
        ((1, 2, 3), read._replace(msn=2).encode()),
        ((1, 2, 4), read._replace(offset=4).encode()),
        ((1, 2, 5), read.encode() + b"x"),
        ((1, 2, 6), patched(send, 0, 0x40)))
    for (cause, ulpdu), peer in zip(flaws, in_turn(rig)):
        receive = rig.post_receive(SIZE)
        peer.tcp.sendall(peer.frame_ulpdu(ulpdu) + peer.frame(send))
        expected = Terminate(cause, len(ulpdu), ulpdu[:14 if ulpdu[0] & 0x80 else 18])
        found = Terminate.decode(peer.expect(rdmap.TERMINATE).payload)
        assert found == expected, f"{found} in place of {expected}"
        peer.expect_close()
        rig.agent.expect_async_event(QP_FATAL)
        expect_broken(rig, receive)


def case_frame_shorter_than_a_header(rig: Rig) -> None:
    for size, peer in zip((0, 17, 0, 17), in_turn(rig)):
        peer.tcp.sendall(peer.frame_ulpdu(Segment(rdmap.SEND, msn=1).encode()[:size]))
        expect_terminate(peer, (0, 2, 0xFF))
        expect_broken(rig)


def case_reserved_bits_are_ignored(rig: Rig) -> None:
    peer, receive = rig.initiate(), rig.post_receive(4)
    ulpdu = peer.numbered(Segment(rdmap.SEND, b"data")).encode()
    peer.tcp.sendall(peer.frame_ulpdu(bytes([ulpdu[0] | 0x3C, ulpdu[1] | 0x30]) + ulpdu[2:]))
    rig.expect_received(receive, b"data")


def case_local_fault_quotes_nothing(rig: Rig) -> None:
    peer = rig.respond()
    read_only = rig.agent.region(bytes(SIZE), rights=0)
    rig.agent.receive(read_only)
    peer.send(Segment(rdmap.SEND, noise(SIZE)))
    expect_terminate(peer, (0, 0, 0))
    rig.agent.expect_completion("receive", read_only, LOC_PROT_ERR)
    expect_broken(rig)
    assert not any(rig.agent.load(read_only))


def case_short_read_response(rig: Rig) -> None:
    peer = rig.respond()
    sink, read = start_read(rig, peer)
    response = peer.send(ReadRequest.decode(read.payload).response(noise(SIZE - 1)))
    expect_terminate(peer, (0, 2, 0xFF), response)
    rig.agent.expect_completion("send", sink, FLUSH_ERR)


def case_every_code_received(rig: Rig) -> None:
    """The quoted request gets the status, or else the oldest. A Read keeps all outstanding."""
    verbs = (WR_READ, WR_WRITE, WR_SEND)
    connections = in_turn(rig)
    for layer, kind, codes, quoted, status in (
            (0, 0, (0,), None, REM_OP_ERR),
            (0, 1, (0, 1, 2, 3, 4, 0xFF), WR_READ, REM_ACCESS_ERR),
            (0, 1, (9,), WR_SEND, REM_ACCESS_ERR),
            (0, 2, (5, 8, 0xFF), WR_SEND, REM_OP_ERR),
            (0, 2, (6, 7), WR_SEND, REM_INV_REQ_ERR),
            (0, 2, (9,), WR_SEND, REM_ACCESS_ERR),
            (1, 0, (0,), None, REM_OP_ERR),
            (1, 1, (0, 1, 2, 3), WR_WRITE, REM_ACCESS_ERR),
            (1, 1, (4,), WR_WRITE, REM_OP_ERR),
            (1, 2, (1, 3, 4, 5, 6), WR_SEND, REM_INV_REQ_ERR),
            (1, 2, (2,), WR_SEND, RNR_RETRY_EXC_ERR),
            (2, 0, (1, 2, 3, 4, 5, 6, 7), None, REM_OP_ERR)):
        for code, peer in zip(codes, connections):
            region = rig.agent.region(bytes(8))
            for verb in verbs:
                rig.agent.post(verb, region, 1, 2)
            messages = {verb: peer.receive() for verb in verbs}
            terminate = Terminate((layer, kind, code))
            if quoted is not None:
                message = messages[quoted]
                terminate = Terminate(terminate.cause, len(message.encode()), message.header(),
                                      message.payload if quoted == WR_READ else b"")
            peer.send(Segment(rdmap.TERMINATE, terminate.encode()))
            peer.expect_close()
            rig.agent.expect_async_event(QP_FATAL)
            found = [int(rig.agent.call("completion", "send")[1]) for _ in verbs]
            blamed = verbs[0] if quoted is None else quoted
            assert found == [status if verb == blamed else FLUSH_ERR for verb in verbs], \
                f"{terminate.cause} gave {found}"
            rig.agent.expect_event("DISCONNECTED")
