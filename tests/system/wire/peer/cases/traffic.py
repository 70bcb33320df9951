# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Correct traffic in both directions, however TCP happens to cut it."""

import socket
import time

from .. import mpa, rdmap
from ..agent import (FLUSH_ERR, LOCAL_WRITE, SOLICITED, WR_READ, WR_SEND, WR_SEND_WITH_INV,
                     WR_WRITE)
from ..connection import Connection
from ..rdmap import ReadRequest, Segment
from . import Rig, noise

STAG, OFFSET = 0x12345678, 0x0102030405060708


def write_in(rig: Rig, peer: Connection, size: int, segment_size: int = 1400) -> None:
    data, region = noise(size), rig.agent.region(bytes(size + 2))
    peer.send(Segment(rdmap.WRITE, data, region.key, region.address + 1), segment_size)
    rig.send_in(peer)
    assert rig.agent.load(region) == b"\0" + data + b"\0"


def write_out(rig: Rig, peer: Connection, size: int) -> None:
    data = noise(size)
    region = rig.agent.region(data)
    rig.agent.post(WR_WRITE, region, OFFSET, STAG)
    assert peer.receive() == Segment(rdmap.WRITE, data, STAG, OFFSET)
    rig.agent.expect_completion("send", region)


def read_in(rig: Rig, peer: Connection, size: int) -> None:
    data = noise(size + 2)
    region = rig.agent.region(data)
    request = ReadRequest(STAG, OFFSET, size, region.key, region.address + 1)
    peer.send(Segment(rdmap.READ_REQUEST, request.encode()))
    assert peer.receive() == request.response(data[1:-1])


def read_out(rig: Rig, peer: Connection, size: int) -> None:
    data, region = noise(size), rig.agent.region(bytes(size), LOCAL_WRITE)
    rig.agent.post(WR_READ, region, OFFSET, STAG)
    request = ReadRequest.decode(peer.expect(rdmap.READ_REQUEST).payload)
    assert (request.size, request.source_stag, request.source_offset) == (size, STAG, OFFSET)
    assert request.sink_stag != region.key, "a Read gave away its region's key"
    peer.send(request.response(data))
    rig.agent.expect_completion("send", region)
    assert rig.agent.load(region) == data


def every_operation(rig: Rig, peer: Connection, sizes: tuple[int, ...]) -> None:
    for size in sizes:
        rig.send_in(peer, size)
        rig.send_out(peer, size)
        for operation in (write_in, write_out, read_in, read_out):
            operation(rig, peer, size)


def case_as_initiator(rig: Rig) -> None:
    every_operation(rig, rig.initiate(), (0, 1, 2, 3, 4, 3001))


def case_as_responder(rig: Rig) -> None:
    every_operation(rig, rig.respond(), (0, 3001))


def case_frames_fit_the_segment_size(rig: Rig) -> None:
    for mss in (536, 1001, 1460):
        rig.set_parameter("crc", 0)
        peer = rig.initiate(0, mss)
        every_operation(rig, peer, (40001,))
        effective = peer.tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
        assert effective // 2 < peer.largest_fpdu <= effective, (peer.largest_fpdu, effective)
        rig.reset()


def case_largest_and_smallest_frames(rig: Rig) -> None:
    peer = rig.initiate()
    write_in(rig, peer, mpa.MAX_ULPDU - 14, mpa.MAX_ULPDU)
    write_in(rig, peer, 40, 1)
    rig.send_in(peer, 40, 1)


def case_kinds_of_send(rig: Rig) -> None:
    peer = rig.initiate()
    for verb, flags, opcode, stag in (
            (WR_SEND, SOLICITED, rdmap.SEND_SOLICITED, 0),
            (WR_SEND_WITH_INV, 0, rdmap.SEND_INVALIDATE, STAG),
            (WR_SEND_WITH_INV, SOLICITED, rdmap.SEND_SOLICITED_INVALIDATE, STAG)):
        data = noise(2000)
        region = rig.agent.region(data)
        rig.agent.post(verb, region, key=STAG, flags=flags)
        message = peer.expect(opcode)
        assert (message.stag, message.payload) == (stag, data)
        rig.agent.expect_completion("send", region)
    region = rig.post_receive(4)
    peer.send(Segment(rdmap.SEND_SOLICITED, b"wake"))
    rig.expect_received(region, b"wake")


def case_empty_messages_need_no_key(rig: Rig) -> None:
    peer = rig.initiate()
    peer.send(Segment(rdmap.WRITE, b"", STAG, OFFSET))
    request = ReadRequest(1, 2, 0, STAG, OFFSET)
    peer.send(Segment(rdmap.READ_REQUEST, request.encode()))
    assert peer.receive() == request.response(b"")
    rig.send_in(peer)


def case_reads_stay_within_the_peers_limit(rig: Rig) -> None:
    peer = rig.initiate()
    limit = mpa.Terms().ird
    regions = [rig.agent.region(bytes(1)) for _ in range(limit + 1)]
    for region in regions:
        rig.agent.post(WR_READ, region, OFFSET, STAG)
    requests = [peer.expect(rdmap.READ_REQUEST) for _ in range(limit)]
    peer.expect_silence()
    for index, region in enumerate(regions):
        request = requests[index] if index < limit else peer.expect(rdmap.READ_REQUEST)
        peer.send(ReadRequest.decode(request.payload).response(bytes([index + 1])))
        rig.agent.expect_completion("send", region)
        assert rig.agent.load(region) == bytes([index + 1])


def drip(peer: Connection, data: bytes, size: int) -> None:
    for start in range(0, len(data), size):
        # MSG_EOR stops TCP from merging the pieces again.
        peer.tcp.sendall(data[start:start + size], socket.MSG_EOR)


def case_frame_dripped_byte_by_byte(rig: Rig) -> None:
    peer = rig.initiate()
    data, region = noise(101), rig.post_receive(101)
    drip(peer, peer.frame(peer.numbered(Segment(rdmap.SEND, data))), 1)
    rig.expect_received(region, data)


def case_large_dripped_frame_is_staged(rig: Rig) -> None:
    """Its segments take far more memory than its bytes, so they cannot all be kept."""
    peer = rig.initiate()
    before = rig.counters()
    data, region = noise(48000), rig.agent.region(bytes(48000))
    frame = peer.frame(Segment(rdmap.WRITE, data, region.key, region.address))
    drip(peer, frame[:-1], 24)
    assert not any(rig.agent.load(region)), "bytes were placed before their CRC had arrived"
    drip(peer, frame[-1:], 1)
    rig.send_in(peer)
    assert rig.agent.load(region) == data
    after = rig.counters()
    assert after["rx_staged_bytes"] > before["rx_staged_bytes"]
    assert after["crc_errors"] == before["crc_errors"]


def case_early_send_is_held(rig: Rig) -> None:
    peer = rig.initiate()
    data = noise(3000)
    region = rig.agent.region(bytes(len(data)))
    peer.send(Segment(rdmap.SEND, data))
    time.sleep(0.1)
    rig.agent.receive(region)
    rig.expect_received(region, data)


def case_close_delivers_what_came_before(rig: Rig) -> None:
    peer = rig.initiate()
    data, used, unused = noise(5000), rig.post_receive(5000), rig.post_receive(1)
    peer.send(Segment(rdmap.SEND, data))
    peer.tcp.shutdown(socket.SHUT_WR)
    rig.expect_received(used, data)
    rig.agent.expect_event("DISCONNECTED")
    rig.agent.expect_completion("receive", unused, FLUSH_ERR)
    peer.expect_close()


def case_a_delayed_acknowledgement_is_prompted(rig: Rig) -> None:
    peer = rig.initiate()
    # On a busy machine, TCP's timer may come first.
    for _ in range(20):
        peer.tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        rig.send_out(peer)
        read_in(rig, peer, 1)
    assert 0 < peer.prompts <= 20


def case_disconnect_delivers_to_a_slow_reader(rig: Rig) -> None:
    peer = rig.initiate()
    data = noise(9000)
    region = rig.agent.region(data)
    rig.agent.post(WR_SEND, region)
    rig.agent.expect_completion("send", region)
    rig.agent.call("disconnect")
    assert peer.expect(rdmap.SEND).payload == data
    peer.expect_end()
    peer.tcp.close()
    rig.agent.expect_event("DISCONNECTED")
