# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Early placement, behind one TCP segment that is lost for as long as the case likes."""

import contextlib
import socket
import subprocess
import time
from typing import Iterator

from .. import rdmap
from ..agent import LOCAL_WRITE, MW_BIND, WR_READ
from ..connection import PATIENCE, Connection
from ..rdmap import ReadRequest, Segment
from . import Rig, noise
from .faults import expect_broken, expect_terminate

SIZE = 600
# Nothing else has a segment of this length.
LOST_BYTES = 101
IP_AND_TCP_HEADERS = 52  # with time stamps


@contextlib.contextmanager
def gap(rig: Rig, peer: Connection, stream: bytes) -> Iterator[None]:
    """Send all of this, but drop its first bytes at the driver's interface until the end."""
    def run(program: str, *commands: str) -> str:
        return subprocess.check_output([program, "-n", rig.their_netns, "-brief", "-batch", "-"],
                                       input="\n".join(commands), text=True)

    netdev = run("ip", f"address show to {rig.their_address}").split()[0].partition("@")[0]
    run("tc", f"qdisc add dev {netdev} ingress",
        f"filter add dev {netdev} ingress protocol ip u32 "
        f"match u16 {IP_AND_TCP_HEADERS + LOST_BYTES:#x} 0xffff at 2 action drop")
    try:
        for part in (stream[:LOST_BYTES], stream[LOST_BYTES:]):
            peer.tcp.sendall(part, socket.MSG_EOR)
        yield
    finally:
        run("tc", f"qdisc del dev {netdev} ingress")


def case_only_what_is_certain_is_placed_early(rig: Rig) -> None:
    rig.set_parameter("early_placement", 1)
    peer, before = rig.initiate(), rig.counters()
    data, receive = noise(SIZE), rig.post_receive(SIZE)
    lost, written, sink, damaged = (rig.agent.region(bytes(SIZE)) for _ in range(4))
    windowed = rig.agent.region(bytes(SIZE), LOCAL_WRITE | MW_BIND)
    window = int(rig.agent.call("window", windowed.number)[0])
    rig.agent.post(WR_READ, sink, 1, 2)
    request = ReadRequest.decode(peer.expect(rdmap.READ_REQUEST).payload)
    stream = bytearray(b"".join(map(peer.frame, (
        Segment(rdmap.WRITE, data, lost.key, lost.address),
        Segment(rdmap.WRITE, data, window, windowed.address),
        peer.numbered(Segment(rdmap.SEND, data)),
        request.response(data),
        Segment(rdmap.WRITE, data, written.key, written.address),
        Segment(rdmap.WRITE, data, damaged.key, damaged.address)))))
    stream[-1] ^= 1

    with gap(rig, peer, bytes(stream)):
        deadline = time.monotonic() + PATIENCE
        while rig.agent.load(written) != data:
            assert time.monotonic() < deadline, "nothing was placed early"
        assert rig.agent.load(sink) == data
        for region in (lost, windowed, receive, damaged):
            assert not any(rig.agent.load(region)), f"region {region.number} was written early"
        rig.agent.call("idle")

    expect_terminate(peer, (2, 0, 2))
    rig.agent.expect_completion("send", sink)
    rig.expect_received(receive, data)
    expect_broken(rig)
    assert [rig.agent.load(region) for region in (lost, windowed, damaged)] == [
        data, data, bytes(SIZE)]
    rise = {name: value - before[name] for name, value in rig.counters().items()}
    assert (rise["rx_early_placed_bytes"], rise["rx_placed_bytes"], rise["crc_errors"]) == (
        2 * SIZE, 5 * SIZE, 1), rise
