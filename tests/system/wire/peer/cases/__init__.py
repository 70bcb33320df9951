# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the peer checks. A case is a function named case_* that takes a Rig."""

import os
import random
import socket
import subprocess

from .. import mpa, rdmap
from ..agent import WR_SEND, Agent, Region
from ..connection import PATIENCE, Connection
from ..rdmap import Segment

noise = random.Random(1).randbytes
_USER_LEVEL = "ZWARP_COUNTERS" in os.environ


class Rig:
    """The peer's sockets on one side, and the driver under an agent on the other."""

    def __init__(self, program: str, device: str, host: str, port: int, address: str,
                 other_address: str) -> None:
        self.agent = Agent(program, host, port)
        self._program, self._device, self._host = program, device, host
        self.address, self.other_address = address, other_address
        self.their_address, _, self.their_netns = host.partition("@")
        self._theirs = (self.their_address, port)
        self._ours = (address, port)
        self._listener = socket.create_server(self._ours)
        self._listener.settimeout(PATIENCE)
        self._sockets: list[socket.socket] = []
        self._parameters: dict[str, str] = {}

    def reset(self) -> None:
        """End all connections, check every guard zone, and restore the parameters."""
        while self._sockets:
            self._sockets.pop().close()
        while self._parameters:
            self._swap_parameter(*self._parameters.popitem())
        self.agent.call("reset")

    def close(self) -> None:
        self._listener.close()
        self.agent.close()

    def another(self) -> "Rig":
        """Return a rig with an agent of its own, on the same device and the next port."""
        return Rig(self._program, self._device, self._host, self._ours[1] + 1, self.address,
                   self.other_address)

    def set_parameter(self, name: str, value: object) -> None:
        self._parameters.setdefault(name, self._swap_parameter(name, str(value)))

    def _swap_parameter(self, name: str, value: str) -> str:
        if _USER_LEVEL:
            self.agent.call("set", f"ZWARP_{name.upper()}", value.encode())
            return ""
        with open(f"/sys/module/zwarp/parameters/{name}", "rb+", buffering=0) as file:
            before = file.read().decode()
            file.seek(0)
            file.write(value.encode())
        return before

    def counters(self) -> dict[str, int]:
        link = f"{self._device}/1"
        lines = subprocess.check_output(
            ["build/bin/zwarp", "counters"] if _USER_LEVEL else
            ["rdma", "statistic", "show", "link", link], text=True).splitlines()
        words, = (line.split() for line in lines if f" {link} " in line)
        return dict(zip(words[2::2], map(int, words[3::2])))

    def open_socket(self, kind: int = socket.SOCK_STREAM) -> socket.socket:
        """Return a socket that lasts until the next reset."""
        self._sockets.append(opened := socket.socket(type=kind))
        opened.settimeout(PATIENCE)
        return opened

    def open_tcp(self, mss: int = 0) -> Connection:
        """Open TCP to the agent's listener."""
        tcp = self.open_socket()
        if mss:
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, mss)
        peer = Connection(tcp)
        tcp.connect(self._theirs)
        return peer

    def answer(self) -> tuple[Connection, mpa.Startup]:
        """Take the driver's next TCP connection, and read its request."""
        self._sockets.append(tcp := self._listener.accept()[0])
        peer = Connection(tcp)
        return peer, peer.receive_startup(mpa.REQUEST_KEY)

    def be_called(self, private_data: bytes = b"") -> tuple[Connection, mpa.Startup]:
        self.agent.call("connect", *self._ours, private_data)
        return self.answer()

    def handshake(self, request: mpa.Startup, private_data: bytes = b"",
                  mss: int = 0) -> tuple[Connection, mpa.Startup]:
        """Send a request that the agent accepts, and return the reply."""
        peer = self.open_tcp(mss)
        peer.send_startup(mpa.REQUEST_KEY, request)
        assert self.agent.request() == request.private_data
        self.agent.call("accept", private_data)
        reply = peer.receive_startup(mpa.REPLY_KEY)
        assert reply.private_data == private_data and not reply.flags & mpa.REJECT, reply
        return peer, reply

    def initiate(self, flags: int = mpa.CRC, mss: int = 0) -> Connection:
        """Return a connection that the peer opened, on which either end may speak."""
        peer, _ = self.handshake(mpa.Startup(2, flags, mpa.Terms()), mss=mss)
        peer.send(Segment(rdmap.WRITE))
        self.agent.expect_event("ESTABLISHED")
        return peer

    def respond(self, flags: int = mpa.CRC) -> Connection:
        """Return a connection that the driver opened, on which either end may speak."""
        peer, _ = self.be_called()
        terms = mpa.Terms(peer_to_peer=True, write_rtr=True)
        peer.send_startup(mpa.REPLY_KEY, mpa.Startup(2, flags, terms))
        assert peer.expect(rdmap.WRITE).payload == b""
        self.agent.expect_event("ESTABLISHED")
        return peer

    def post_receive(self, size: int) -> Region:
        """Post a receive of zeros."""
        region = self.agent.region(bytes(size))
        self.agent.receive(region)
        return region

    def expect_received(self, region: Region, data: bytes) -> None:
        assert self.agent.expect_completion("receive", region).length == len(data)
        assert self.agent.load(region) == data, "the Send arrived changed"

    def send_in(self, peer: Connection, size: int = 50, segment_size: int = 1400) -> None:
        """Check a Send from the peer. Afterwards all that the peer sent earlier is in place."""
        data, region = noise(size), self.post_receive(size)
        peer.send(Segment(rdmap.SEND, data), segment_size)
        self.expect_received(region, data)

    def send_out(self, peer: Connection, size: int = 50) -> None:
        """Check a Send to the peer."""
        data = noise(size)
        region = self.agent.region(data)
        self.agent.post(WR_SEND, region)
        message = peer.expect(rdmap.SEND)
        assert (message.stag, message.payload) == (0, data), "the Send left changed"
        self.agent.expect_completion("send", region)
