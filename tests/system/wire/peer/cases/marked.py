# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Markers in each direction, wherever one can fall. The connection checks all that it gets."""

import socket

from .. import markers, mpa, rdmap
from ..agent import QP_FATAL, WR_READ, WR_SEND, Region
from ..connection import Connection
from ..mpa import CRC, MARKERS, REPLY_KEY, Startup
from ..rdmap import ReadRequest, Segment
from . import Rig, noise
from .faults import expect_broken, expect_terminate
from .startup import works
from .traffic import every_operation

TAGGED_HEADER = len(Segment(rdmap.WRITE).header())
# From the start of an FPDU to its first marker. No FPDU ends with a marker, so 508 cannot be.
DISTANCES = range(0, markers.PERIOD - 4, 4)
# Beyond the CRC of a Read Request, or of a Send of a few bytes.
SHORT_DISTANCES = range(0, 56, 4)


def scratch_region(rig: Rig) -> Region:
    return rig.agent.region(bytes(3 * markers.PERIOD))


def align_sending(peer: Connection, scratch: Region, distance: int) -> None:
    """Write so much that the peer's next FPDU meets a marker at this distance."""
    size = markers.filler_size(TAGGED_HEADER, peer.sent, distance)
    peer.send(Segment(rdmap.WRITE, bytes(size), scratch.key, scratch.address))


def align_receiving(peer: Connection, scratch: Region, distance: int) -> None:
    """Read so much that the driver's next FPDU meets a marker at this distance."""
    read(peer, scratch, 0)  # No prompt comes after this.
    read(peer, scratch, markers.filler_size(TAGGED_HEADER, peer.received, distance))
    assert (peer.received + distance) % markers.PERIOD == 0


def read(peer: Connection, source: Region, size: int) -> bytes:
    request = ReadRequest(1, 0, size, source.key, source.address)
    peer.send(Segment(rdmap.READ_REQUEST, request.encode()))
    return peer.expect(rdmap.READ_RESPONSE).payload


def case_each_direction_is_asked_for_by_itself(rig: Rig) -> None:
    for connect in (rig.initiate, rig.respond):
        for flags, parameter in ((MARKERS, ""), (0, "markers"), (MARKERS, "early_placement")):
            if parameter:
                rig.set_parameter(parameter, 1)
            peer = connect(CRC | flags)
            assert peer.sends_markers == bool(parameter)
            every_operation(rig, peer, (1501,))
            rig.reset()


def case_revision_1(rig: Rig) -> None:
    """The first marker follows the private data, whatever its length."""
    rig.set_parameter("markers", 1)
    startup = Startup(1, CRC | MARKERS, None, b"odd")
    peer, reply = rig.handshake(startup, b"other")
    assert reply.flags == startup.flags
    peer.expect_silence(0.05)
    rig.send_in(peer)
    rig.send_out(peer)
    rig.reset()

    peer, _ = rig.be_called(b"other")
    peer.send_startup(REPLY_KEY, startup)
    rig.agent.expect_event("ESTABLISHED")
    works(rig, peer)


def case_taken_at_every_position(rig: Rig) -> None:
    rig.set_parameter("markers", 1)
    peer, scratch = rig.initiate(), scratch_region(rig)
    size = markers.PERIOD + 1
    data = noise(size * len(DISTANCES))
    region = rig.agent.region(bytes(len(data)))
    for start, distance in zip(range(0, len(data), size), DISTANCES):
        align_sending(peer, scratch, distance)
        peer.send(Segment(rdmap.WRITE, data[start:start + size], region.key,
                          region.address + start))
    for distance in SHORT_DISTANCES:
        align_sending(peer, scratch, distance)
        rig.send_in(peer, 9 + distance // 4 % 4)
        align_sending(peer, scratch, distance)
        assert read(peer, region, 9) == data[:9]
    assert rig.agent.load(region) == data


def case_sent_at_every_position(rig: Rig) -> None:
    peer, scratch = rig.respond(CRC | MARKERS), scratch_region(rig)
    data = noise(markers.PERIOD + 1)
    source, small = rig.agent.region(data), rig.agent.region(data[:9])
    for distance in DISTANCES:
        align_receiving(peer, scratch, distance)
        assert read(peer, source, len(data)) == data
    for distance in SHORT_DISTANCES:
        align_receiving(peer, scratch, distance)
        rig.agent.post(WR_SEND, small)
        assert peer.expect(rdmap.SEND).payload == data[:9]
        align_receiving(peer, scratch, distance)
        rig.agent.post(WR_READ, small, 1, 2)
        peer.send(ReadRequest.decode(peer.expect(rdmap.READ_REQUEST).payload).response(data[:9]))
        for _ in range(2):
            rig.agent.expect_completion("send", small)


def case_frames_fit_the_segment_size(rig: Rig) -> None:
    for mss in (536, 1001, 1460):
        rig.set_parameter("crc", 0)
        peer = rig.initiate(MARKERS, mss)
        rig.send_out(peer, 20001)
        effective = peer.tcp.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
        assert effective // 2 < peer.largest_fpdu <= effective, (peer.largest_fpdu, effective)
        rig.reset()


def case_largest_frame(rig: Rig) -> None:
    rig.set_parameter("markers", 1)
    rig.send_in(rig.respond(), mpa.MAX_ULPDU - 18, mpa.MAX_ULPDU)


def case_harmless_differences(rig: Rig) -> None:
    """Reserved and low bits are ignored, and a pointer may count a leading marker."""
    rig.set_parameter("markers", 1)
    peer, scratch = rig.initiate(), scratch_region(rig)
    for forge in (lambda pointer: pointer | 0xFFFF0003, lambda pointer: pointer and pointer + 4):
        data, receive = noise(1200), rig.post_receive(1200)
        align_sending(peer, scratch, 0)
        peer.tcp.sendall(peer.frame_ulpdu(peer.numbered(Segment(rdmap.SEND, data)).encode(), forge))
        rig.expect_received(receive, data)


def case_wrong_marker_places_nothing(rig: Rig) -> None:
    """It leads the frame, or is in the header, the second in the payload, or before the CRC."""
    for connect, crc, distance, wrong in ((rig.initiate, CRC, 0, 0), (rig.respond, CRC, 8, 8),
                                          (rig.initiate, 0, 40, 552), (rig.respond, 0, 108, 620)):
        rig.set_parameter("markers", 1)
        rig.set_parameter("crc", 0)
        peer = connect(crc)
        region = rig.agent.region(bytes(600))
        align_sending(peer, scratch_region(rig), distance)
        write = Segment(rdmap.WRITE, noise(600), region.key, region.address)
        frame = peer.frame_ulpdu(write.encode(), lambda right: right + 4 * (right == wrong))
        peer.tcp.sendall(frame)
        expect_terminate(peer, (2, 0, 3))
        rig.agent.expect_async_event(QP_FATAL)
        expect_broken(rig)
        assert not any(rig.agent.load(region))
        rig.reset()


def case_bad_crc_places_nothing(rig: Rig) -> None:
    """The flipped bit is in the leading marker, the payload, a later marker, or the CRC."""
    for position, connect in zip((0, 100, 514, -1), 2 * (rig.initiate, rig.respond)):
        rig.set_parameter("markers", 1)
        peer = connect(CRC | MARKERS)
        region = rig.agent.region(bytes(2000))
        align_sending(peer, scratch_region(rig), 0)
        frame = bytearray(peer.frame(Segment(rdmap.WRITE, noise(2000), region.key, region.address)))
        frame[position] ^= 1
        peer.tcp.sendall(frame)
        expect_terminate(peer, (2, 0, 2))
        expect_broken(rig)
        assert not any(rig.agent.load(region))
        rig.reset()
