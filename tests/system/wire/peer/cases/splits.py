# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Each kind of frame, cut into two TCP segments at each of its bytes."""

import socket
from typing import Callable

from .. import mpa, rdmap
from ..agent import WR_READ
from ..connection import Connection
from ..mpa import CRC, REPLY_KEY, REQUEST_KEY, Startup, Terms
from ..rdmap import ReadRequest, Segment
from . import Rig, noise
from .marked import align_sending, read, scratch_region
from .traffic import drip

# More than the last word, which is stored apart, and in need of padding.
SIZE = 10


def every_split(rig: Rig, connect: Callable[[int], Connection], crc: int, markers: int) -> None:
    rig.set_parameter("crc", 0)
    rig.set_parameter("markers", markers)
    peer = connect(crc)
    scratch, region = scratch_region(rig), rig.agent.region(bytes(SIZE))

    def cuts(opcode: int, size: int = SIZE) -> range:
        return range(1, mpa.fpdu_size(len(Segment(opcode).header()) + size) + 4 * markers)

    def send(message: Segment, cut: int, distance: int) -> None:
        if markers:
            align_sending(peer, scratch, distance)
        frame = peer.frame(peer.numbered(message))
        peer.tcp.sendall(frame[:cut], socket.MSG_EOR)
        peer.tcp.sendall(frame[cut:], socket.MSG_EOR)

    # The marker is before the frame, in its payload, before its CRC, and in its header.
    for cut in cuts(rdmap.WRITE):
        data = noise(SIZE)
        send(Segment(rdmap.WRITE, data, region.key, region.address), cut, 0)
        assert read(peer, region, SIZE) == data, f"a Write cut at {cut}"
    for cut in cuts(rdmap.SEND):
        data = noise(SIZE)
        rig.agent.receive(region)
        send(Segment(rdmap.SEND, data), cut, 24)
        rig.expect_received(region, data)
    for cut in cuts(rdmap.READ_RESPONSE):
        data = noise(SIZE)
        rig.agent.post(WR_READ, region, 1, 2)
        send(ReadRequest.decode(peer.expect(rdmap.READ_REQUEST).payload).response(data), cut, 28)
        rig.agent.expect_completion("send", region)
        assert rig.agent.load(region) == data, f"a Read Response cut at {cut}"
    request = ReadRequest(1, 2, SIZE, region.key, region.address)
    for cut in cuts(rdmap.READ_REQUEST, len(request.encode())):
        send(Segment(rdmap.READ_REQUEST, request.encode()), cut, 8)
        assert peer.receive() == request.response(data), f"a Read Request cut at {cut}"


def case_with_crc(rig: Rig) -> None:
    every_split(rig, rig.initiate, CRC, markers=0)


def case_with_markers(rig: Rig) -> None:
    every_split(rig, rig.initiate, 0, markers=1)


def case_with_both(rig: Rig) -> None:
    every_split(rig, rig.respond, CRC, markers=1)


def case_with_neither(rig: Rig) -> None:
    every_split(rig, rig.respond, 0, markers=0)


def case_startup_frames_byte_by_byte(rig: Rig) -> None:
    startup = Startup(2, CRC, Terms(), b"slowly")
    peer = rig.open_tcp()
    drip(peer, startup.encode(REQUEST_KEY), 1)
    assert rig.agent.request() == b"slowly"
    rig.reset()

    peer, _ = rig.be_called()
    drip(peer, startup.encode(REPLY_KEY), 1)
    assert rig.agent.expect_event("ESTABLISHED") == b"slowly"
    rig.send_out(peer)
