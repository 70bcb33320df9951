# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A peer that is slow or greedy holds up nobody else, and loses nothing by a close."""

import contextlib
from typing import Callable, Iterator

from .. import mpa, rdmap
from ..agent import FLUSH_ERR, SUCCESS, WR_SEND, WR_WRITE
from ..mpa import REQUEST_KEY, Startup
from ..rdmap import ReadRequest, Segment, Terminate
from . import Rig, noise
from .faults import expect_broken
from .negotiation import DEPTH
from .startup import works
from .traffic import drip

KIB = 1024


@contextlib.contextmanager
def bystander(rig: Rig) -> Iterator[Callable[[], None]]:
    """Give a check that another connection of the same device works."""
    with contextlib.closing(rig.another()) as other:
        try:
            peer = other.respond()
            yield lambda: works(other, peer)
        finally:
            other.reset()


def count_successes(rig: Rig, requests: int) -> int:
    """Take the completions of a QP that has ended."""
    statuses = [int(rig.agent.call("completion", "send")[1]) for _ in range(requests)]
    successes = statuses.count(SUCCESS)
    assert statuses == [SUCCESS] * successes + [FLUSH_ERR] * (requests - successes), statuses
    return successes


def case_dripping_peer(rig: Rig) -> None:
    with bystander(rig) as check:
        # The listener serves a later caller from the same address meanwhile.
        drip(rig.open_tcp(), Startup().encode(REQUEST_KEY)[:-1], 1)
        rig.set_parameter("markers", 1)
        peer = rig.initiate()
        data, receive = noise(600), rig.post_receive(600)
        frame = peer.frame(peer.numbered(Segment(rdmap.SEND, data)))
        for start in range(0, len(frame), 200):
            check()
            drip(peer, frame[start:start + 200], 1)
        rig.expect_received(receive, data)


def case_peer_that_stops_reading(rig: Rig) -> None:
    """The Writes are more than TCP's largest send buffer, and the rest must wait in place."""
    with bystander(rig) as check:
        rig.initiate()
        source, count = rig.agent.region(bytes(128 * KIB)), 60
        for _ in range(count):
            rig.agent.post(WR_WRITE, source, 1, 2)
        check()
        rig.agent.call("abort")
        assert count_successes(rig, count) < count, "everything was buffered"
        expect_broken(rig)
        check()


def case_flood_of_read_requests(rig: Rig) -> None:
    with bystander(rig) as check:
        rig.set_parameter("crc", 0)
        peer = rig.initiate(0)
        source = rig.agent.region(bytes(16 * KIB))
        request = ReadRequest(1, 0, 16 * KIB, source.key, source.address)
        reads = [peer.numbered(Segment(rdmap.READ_REQUEST, request.encode())) for _ in range(1000)]
        peer.tcp.sendall(b"".join(map(peer.frame, reads)))
        check()
        while (segment := peer.receive_segment()).opcode == rdmap.READ_RESPONSE:
            pass
        terminate = Terminate.decode(segment.payload)
        assert terminate.cause == (1, 2, 2), terminate
        assert any(terminate.ddp_header == read.header() for read in reads[DEPTH:]), terminate
        peer.expect_close()
        expect_broken(rig)
        check()


def case_close_delivers_all_that_completed(rig: Rig) -> None:
    """The peer reads nothing until the QP is gone, and is still sending."""
    for connect, flags in ((rig.initiate, mpa.MARKERS), (rig.respond, 0)):
        rig.set_parameter("crc", 0)
        peer = connect(flags)
        data, count = noise(8 * KIB), 30
        source = rig.agent.region(data)
        for _ in range(count):
            rig.agent.post(WR_SEND, source)
        rig.agent.expect_completion("send", source)
        rig.agent.call("disconnect")
        completed = 1 + count_successes(rig, count - 1)
        rig.agent.call("reset")
        peer.send(Segment(rdmap.WRITE))
        for _ in range(completed):
            assert peer.expect(rdmap.SEND).payload == data
        while peer.tcp.recv(64 * KIB):
            pass
        rig.reset()
