# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Immediate data and atomics: taken from any peer, and sent to a plain one only with rfc7306=1."""

import sys

from .. import rdmap
from ..agent import (ALL_RIGHTS, LOC_QP_OP_ERR, REMOTE_ATOMIC, SOLICITED, WC_RECV_RDMA_WITH_IMM,
                     WC_WITH_IMM, WR_COMPARE_SWAP, WR_FETCH_ADD, WR_SEND_WITH_IMM,
                     WR_WRITE_WITH_IMM, Region)
from ..rdmap import ALL_ONES, COMPARE_SWAP, FETCH_ADD, AtomicRequest, Segment
from . import Rig, noise
from .faults import expect_broken, expect_terminate
from .traffic import OFFSET, STAG, read_in, read_out

START = 0x01020304FFFFFFF0


def word(value: int) -> bytes:
    return value.to_bytes(8, sys.byteorder)


def word_region(rig: Rig, value: int, rights: int = ALL_RIGHTS | REMOTE_ATOMIC) -> Region:
    return rig.agent.region(word(value) * 2, rights, page_offset=4088)


def case_not_sent_unless_allowed(rig: Rig) -> None:
    """Not even the Write before the immediate data leaves. RFC 7306 has no Send with any."""
    for allowed, verb in ((0, WR_WRITE_WITH_IMM), (0, WR_FETCH_ADD), (0, WR_COMPARE_SWAP),
                          (0, WR_SEND_WITH_IMM), (1, WR_SEND_WITH_IMM)):
        rig.set_parameter("rfc7306", allowed)
        peer = rig.initiate()
        region = rig.agent.region(bytes(8))
        rig.agent.post(verb, region, OFFSET, STAG)
        expect_terminate(peer, (0, 0, 1))
        rig.agent.expect_completion("send", region, LOC_QP_OP_ERR)
        expect_broken(rig)
        rig.reset()


def case_immediate_out(rig: Rig) -> None:
    for connect in (rig.initiate, rig.respond):
        rig.set_parameter("rfc7306", 1)
        peer = connect()
        for size, flags, control in ((3000, 0, "4148"), (0, SOLICITED, "4149")):
            data = noise(size)
            region = rig.agent.region(data)
            rig.agent.post(WR_WRITE_WITH_IMM, region, OFFSET, STAG, flags, immediate=0xA1B2C3D4)
            assert peer.receive() == Segment(rdmap.WRITE, data, STAG, OFFSET)
            message = peer.receive()
            assert message.encode() == bytes.fromhex(
                f"{control} 00000000 00000000 {message.msn:08x} 00000000 a1b2c3d4 00000000")
            rig.agent.expect_completion("send", region)
            # It took a number of the Sends' queue.
            rig.send_out(peer)
        rig.reset()


def case_immediate_in(rig: Rig) -> None:
    peer = rig.initiate()
    for size, opcode in ((3000, rdmap.IMMEDIATE), (0, rdmap.IMMEDIATE_SOLICITED)):
        data, region, receive = noise(size), rig.agent.region(bytes(size)), rig.post_receive(8)
        if size:
            peer.send(Segment(rdmap.WRITE, data, region.key, region.address))
        peer.send(Segment(opcode, bytes.fromhex("a1b2c3d4 00000000")))
        done = rig.agent.expect_completion("receive", receive)
        assert done[:4] == (size, WC_RECV_RDMA_WITH_IMM, WC_WITH_IMM, 0xA1B2C3D4), done
        assert rig.agent.load(region) == data and not any(rig.agent.load(receive))
        rig.send_in(peer)


def case_immediate_must_have_eight_bytes(rig: Rig) -> None:
    for size in (4, 9):
        peer = rig.initiate()
        rig.post_receive(16)
        peer.send(Segment(rdmap.IMMEDIATE, noise(size)))
        peer.expect(rdmap.TERMINATE)
        peer.tcp.close()
        assert rig.agent.call("completion", "receive")[1] != "0"
        rig.reset()


def case_atomics_out(rig: Rig) -> None:
    for connect in (rig.initiate, rig.respond):
        rig.set_parameter("rfc7306", 1)
        peer = connect()
        for verb, operation, operands in (
                (WR_FETCH_ADD, 0, "1112131415161718 0000000000000000 0000000000000000"),
                (WR_COMPARE_SWAP, 2, "2122232425262728 ffffffffffffffff 1112131415161718")):
            result = rig.agent.region(bytes(8))
            rig.agent.post(verb, result, OFFSET, STAG, operand=0x1112131415161718,
                           swap=0x2122232425262728)
            message = peer.receive()
            request = AtomicRequest.decode(message.payload)
            assert message.encode() == bytes.fromhex(
                f"414a 00000000 00000001 {message.msn:08x} 00000000 {operation:08x}"
                f"{request.identifier:08x} {STAG:08x} {OFFSET:016x} {operands} ffffffffffffffff")
            peer.send(request.response(START))
            assert rig.agent.expect_completion("send", result).length == 8
            assert rig.agent.load(result) == word(START)
            # It took a number of the Reads' queue.
            read_out(rig, peer, 5)
        rig.reset()


def case_atomics_in(rig: Rig) -> None:
    """Verbs cannot ask for masks, but a peer can. An add mask's bit ends a field."""
    peer = rig.initiate()
    for msn, (operation, operands, after) in enumerate((
            (FETCH_ADD, (0x11,), 0x0102030500000001),
            (FETCH_ADD, (0x11, 1 << 31), 0x0102030400000001),
            (COMPARE_SWAP, (7, ALL_ONES, START), 7),
            (COMPARE_SWAP, (7, ALL_ONES, START + 1), START),
            (COMPARE_SWAP, (0xABCD, 0xFF00, 0x01 << 56, 0xFF << 56), 0x01020304FFFFABF0)), 1):
        region = word_region(rig, START)
        request = AtomicRequest(operation, 0x70 + msn, region.key, region.address, *operands)
        peer.send(Segment(rdmap.ATOMIC_REQUEST, request.encode()))
        assert peer.receive().encode() == bytes.fromhex(
            f"414b 00000000 00000003 {msn:08x} 00000000 {0x70 + msn:08x} {START:016x}")
        assert rig.agent.load(region) == word(after) + word(START)
        read_in(rig, peer, 5)


def case_bad_atomics(rig: Rig) -> None:
    for rights, offset, cause in ((REMOTE_ATOMIC, 4, (0, 2, 7)), (REMOTE_ATOMIC, 16, (0, 1, 1)),
                                  (0, 0, (0, 1, 2))):
        peer = rig.initiate()
        region = word_region(rig, START, ALL_RIGHTS | rights)
        request = AtomicRequest(FETCH_ADD, 1, region.key, region.address + offset, 1)
        expect_terminate(peer, cause, peer.send(Segment(rdmap.ATOMIC_REQUEST, request.encode())))
        expect_broken(rig)
        assert rig.agent.load(region) == word(START) * 2
        rig.reset()
