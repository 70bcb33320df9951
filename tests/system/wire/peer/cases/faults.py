# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The peer's mistakes: the Terminate that each earns, and that none changes memory."""

import time
from typing import Iterator, Optional

from .. import rdmap
from ..agent import (ALL_RIGHTS, FLUSH_ERR, LOC_LEN_ERR, LOCAL_WRITE, MW_BIND, QP_ACCESS_ERR,
                     QP_FATAL, REM_ACCESS_ERR, REMOTE_READ, REMOTE_WRITE, WC_WITH_INV, WR_READ,
                     WR_WRITE, Region)
from ..connection import PATIENCE, Connection
from ..rdmap import ReadRequest, Segment, Terminate
from . import Rig, noise

SIZE = 100


def expect_terminate(peer: Connection, cause: tuple[int, int, int],
                     offender: Optional[Segment] = None) -> None:
    expected = Terminate(cause)
    if offender:
        request = offender.payload if offender.opcode == rdmap.READ_REQUEST else b""
        expected = Terminate(cause, len(offender.encode()), offender.header(), request)
    found = Terminate.decode(peer.expect(rdmap.TERMINATE).payload)
    assert found == expected, f"{found} in place of {expected}"
    peer.expect_close()
    peer.tcp.close()


def expect_broken(rig: Rig, *receives: Region) -> None:
    """The connection has ended, and these receives, still empty, are all that is flushed."""
    rig.agent.expect_event("DISCONNECTED")
    for region in receives:
        rig.agent.expect_completion("receive", region, FLUSH_ERR)
        assert not any(rig.agent.load(region)), "a flushed receive was written"
    rig.agent.call("idle")


def bad_accesses(rig: Rig, right: int) -> Iterator[tuple[str, Connection, int, int]]:
    """Yield each flaw with a new connection, key and address; then check what followed."""
    for flaw in ("key", "start", "end", "pd", "wrap", "right"):
        peer = rig.initiate()
        contents, receive = noise(SIZE), rig.post_receive(SIZE)
        region = rig.agent.region(contents, ALL_RIGHTS & ~right if flaw == "right" else ALL_RIGHTS,
                                  other_pd=flaw == "pd")
        address = {"start": region.address - 1, "end": region.address + 1,
                   "wrap": 2**64 - 8}.get(flaw, region.address)
        yield flaw, peer, region.key ^ (flaw == "key"), address
        rig.agent.expect_async_event(QP_ACCESS_ERR)
        expect_broken(rig, receive)
        assert rig.agent.load(region) == contents, f"memory changed despite a bad {flaw}"
        rig.reset()


def case_bad_writes(rig: Rig) -> None:
    causes = {"key": (1, 1, 0), "start": (1, 1, 1), "end": (1, 1, 1), "pd": (1, 1, 2),
              "wrap": (1, 1, 3), "right": (0, 1, 2)}
    before = rig.counters()["terminates_sent"]
    for flaw, peer, key, address in bad_accesses(rig, REMOTE_WRITE):
        write = Segment(rdmap.WRITE, noise(SIZE), key, address)
        # Nothing behind the fault may be placed either.
        peer.tcp.sendall(peer.frame(write) + peer.frame(Segment(rdmap.SEND, noise(SIZE), msn=1)))
        expect_terminate(peer, causes[flaw], write)
    assert rig.counters()["terminates_sent"] == before + len(causes)


def case_bad_reads(rig: Rig) -> None:
    codes = {"key": 0, "start": 1, "end": 1, "right": 2, "pd": 3, "wrap": 4}
    for flaw, peer, key, address in bad_accesses(rig, REMOTE_READ):
        request = ReadRequest(1, 2, SIZE, key, address)
        read = peer.send(Segment(rdmap.READ_REQUEST, request.encode()))
        expect_terminate(peer, (0, 1, codes[flaw]), read)


def case_write_stops_at_its_first_bad_frame(rig: Rig) -> None:
    peer = rig.initiate()
    data, region = noise(300), rig.agent.region(bytes(250))
    write = peer.send(Segment(rdmap.WRITE, data, region.key, region.address), 100)
    expect_terminate(peer, (1, 1, 1), write.cut(100)[2])
    expect_broken(rig)
    assert rig.agent.load(region) == data[:200] + bytes(50)


def case_bad_crc_places_nothing(rig: Rig) -> None:
    # The flipped bit is in: the address, the payload, the CRC, a frame of many TCP segments.
    damages = ((rdmap.WRITE, SIZE, 15), (rdmap.WRITE, SIZE, 50), (rdmap.SEND, SIZE, -1),
               (rdmap.WRITE, 20000, -5), (rdmap.SEND, 20000, 30))
    before = rig.counters()["crc_errors"]
    for opcode, size, position in damages:
        peer = rig.initiate()
        receive, region = rig.post_receive(size), rig.agent.region(bytes(size + 2))
        target = (region.key, region.address + 1) if opcode == rdmap.WRITE else (0, 0)
        frame = bytearray(peer.frame(peer.numbered(Segment(opcode, noise(size), *target))))
        frame[position] ^= 1
        peer.tcp.sendall(frame)
        expect_terminate(peer, (2, 0, 2))
        rig.agent.expect_async_event(QP_FATAL)
        expect_broken(rig, receive)
        assert not any(rig.agent.load(region)), "a damaged frame was placed"
        rig.reset()
    assert rig.counters()["crc_errors"] == before + len(damages)


def case_send_too_long(rig: Rig) -> None:
    peer = rig.initiate()
    short, spare = rig.post_receive(SIZE - 1), rig.post_receive(SIZE)
    expect_terminate(peer, (1, 2, 5), peer.send(Segment(rdmap.SEND, noise(SIZE))))
    rig.agent.expect_completion("receive", short, LOC_LEN_ERR)
    assert not any(rig.agent.load(short))
    expect_broken(rig, spare)


def case_send_with_no_receive(rig: Rig) -> None:
    peer = rig.initiate()
    start = time.monotonic()
    expect_terminate(peer, (1, 2, 2), peer.send(Segment(rdmap.SEND, noise(SIZE))))
    assert time.monotonic() - start > 4, "the Send was not held"
    expect_broken(rig)


def case_sends_that_wait_for_a_receive_outlast_a_reset(rig: Rig) -> None:
    """The peer has had them acknowledged, and so has reported their success."""
    peer, messages = rig.initiate(), [noise(SIZE), noise(30 * SIZE)]
    for data in messages:
        peer.send(Segment(rdmap.SEND, data))
    rig.send_out(peer)
    peer.hang_up(reset=True)
    time.sleep(0.2)
    unsent = rig.agent.region(noise(SIZE))
    rig.agent.post(WR_WRITE, unsent, 1, 2)
    time.sleep(0.2)
    for data in messages:
        rig.expect_received(rig.post_receive(len(data)), data)
    rig.agent.expect_completion("send", unsent, FLUSH_ERR)
    expect_broken(rig)


def case_user_key_cannot_be_invalidated(rig: Rig) -> None:
    peer = rig.initiate()
    receive = rig.post_receive(SIZE)
    expect_terminate(peer, (0, 2, 9),
                     peer.send(Segment(rdmap.SEND_INVALIDATE, noise(SIZE), receive.key)))
    assert rig.agent.call("completion", "receive")[1] != "0"
    expect_broken(rig)


def case_nothing_is_written_after_invalidation(rig: Rig) -> None:
    """With CRC off, the window closes in the middle of a frame that is being placed."""
    rig.set_parameter("crc", 0)
    peer = rig.initiate(0)
    data, region = noise(2 * SIZE), rig.agent.region(bytes(2 * SIZE), LOCAL_WRITE | MW_BIND)
    key = int(rig.agent.call("window", region.number)[0])
    write = Segment(rdmap.WRITE, data, key, region.address)
    frame, half = peer.frame(write), 2 + len(write.header()) + SIZE
    peer.tcp.sendall(frame[:half])
    deadline = time.monotonic() + PATIENCE
    while rig.agent.load(region)[:SIZE] != data[:SIZE]:
        assert time.monotonic() < deadline, "the first half was not placed"
    rig.agent.call("invalidate")
    peer.tcp.sendall(frame[half:])
    assert Terminate.decode(peer.expect(rdmap.TERMINATE).payload).cause == (1, 1, 0)
    peer.tcp.close()
    expect_broken(rig)
    assert rig.agent.load(region) == data[:SIZE] + bytes(SIZE)


def case_window_is_invalidated_by_a_send(rig: Rig) -> None:
    peer = rig.initiate()
    region, receive = rig.agent.region(bytes(SIZE), LOCAL_WRITE | MW_BIND), rig.post_receive(0)
    key = int(rig.agent.call("window", region.number)[0])
    write = peer.send(Segment(rdmap.WRITE, noise(SIZE), key, region.address))
    peer.send(Segment(rdmap.SEND_INVALIDATE, b"", key))
    assert rig.agent.expect_completion("receive", receive).flags == WC_WITH_INV
    expect_terminate(peer, (1, 1, 0), peer.send(write._replace(payload=noise(SIZE))))
    assert rig.agent.load(region) == write.payload


def start_read(rig: Rig, peer: Connection) -> tuple[Region, Segment]:
    sink = rig.agent.region(bytes(SIZE), LOCAL_WRITE)
    rig.agent.post(WR_READ, sink, 1, 2)
    return sink, peer.expect(rdmap.READ_REQUEST)


def case_read_sink_takes_only_its_response(rig: Rig) -> None:
    for opcode, size, cause in ((rdmap.WRITE, SIZE, (1, 1, 0)),
                                (rdmap.READ_RESPONSE, SIZE + 1, (1, 1, 1))):
        peer = rig.initiate()
        sink, read = start_read(rig, peer)
        answer = ReadRequest.decode(read.payload).response(noise(size))._replace(opcode=opcode)
        expect_terminate(peer, cause, peer.send(answer))
        assert rig.agent.call("completion", "send")[1] != "0"
        expect_broken(rig)
        assert not any(rig.agent.load(sink))
        rig.reset()


def case_received_terminate(rig: Rig) -> None:
    peer = rig.initiate()
    before = rig.counters()["terminates_received"]
    receive = rig.post_receive(SIZE)
    (refused, read), (behind, _) = start_read(rig, peer), start_read(rig, peer)
    terminate = Terminate((0, 1, 0), len(read.encode()), read.header(), read.payload)
    peer.send(Segment(rdmap.TERMINATE, terminate.encode()))
    peer.expect_close()
    peer.tcp.close()
    rig.agent.expect_async_event(QP_FATAL)
    rig.agent.expect_completion("send", refused, REM_ACCESS_ERR)
    rig.agent.expect_completion("send", behind, FLUSH_ERR)
    expect_broken(rig, receive)
    assert rig.counters()["terminates_received"] == before + 1


def case_connection_lost_in_mid_frame(rig: Rig) -> None:
    for reset in (False, True):
        peer = rig.initiate()
        receive = rig.post_receive(SIZE)
        sink, _ = start_read(rig, peer)
        peer.tcp.sendall(peer.frame(peer.numbered(Segment(rdmap.SEND, noise(SIZE))))[:-1])
        peer.hang_up(reset)
        rig.agent.expect_completion("send", sink, FLUSH_ERR)
        expect_broken(rig, receive)
        rig.reset()


def case_flush_does_not_wait_for_a_deaf_peer(rig: Rig) -> None:
    peer = rig.initiate()
    # The Read is never answered, so no Write behind it can complete.
    sink, _ = start_read(rig, peer)
    source = rig.agent.region(bytes(128 * 1024))
    for _ in range(40):
        rig.agent.post(WR_WRITE, source, 1, 2)
    rig.agent.call("abort")
    for region in [sink] + 40 * [source]:
        rig.agent.expect_completion("send", region, FLUSH_ERR)
    expect_broken(rig)
