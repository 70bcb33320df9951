# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""How a QP that is connected by hand finds its peer, and whom it lets in."""

import socket
import struct
import time

from .. import mpa, rdmap
from ..agent import RC, UC
from ..connection import PATIENCE, Connection
from ..mpa import CRC, REJECT, REPLY_KEY, REQUEST_KEY, Startup, Terms
from ..rdmap import Segment
from . import Rig, noise
from .startup import OFFER

DEFAULT_PORTS = (62500, 63500)
OTHER_PORTS = (30000, 30007)
OUR_NUMBER = 0x123456
OUR_TOKEN = b"our word"
MAGIC = bytes.fromhex("7a777276")
ACCEPTANCE = 0x02
HELLO = bytes.fromhex("414f 00000000 00007a77 00000000 00000000 01010000")


def port_of(number: int, ports: tuple[int, int] = DEFAULT_PORTS) -> int:
    first, last = ports
    return first + number % (last - first)


def greeting(kind: int, caller: int, wanted: int, echo: bytes = bytes(8),
             token: bytes = OUR_TOKEN) -> bytes:
    return struct.pack("!4sBBxxII", MAGIC, 2, kind == UC, caller, wanted) + token + echo


def request(private_data: bytes) -> Startup:
    return Startup(2, CRC | OFFER, Terms(peer_to_peer=True, write_rtr=True), private_data)


def listens(rig: Rig, port: int) -> bool:
    with socket.socket() as knock:
        return knock.connect_ex((rig.their_address, port)) == 0


def await_listening(rig: Rig, port: int, wanted: bool) -> None:
    deadline = time.monotonic() + PATIENCE
    while listens(rig, port) != wanted:
        assert time.monotonic() < deadline, f"port {port} stays {'closed' if wanted else 'open'}"
        time.sleep(0.02)


def call(rig: Rig, port: int, startup: Startup, source: str = "") -> tuple[Connection, Startup]:
    peer = Connection(rig.open_socket())
    peer.tcp.bind((source or rig.address, 0))
    peer.tcp.connect((rig.their_address, port))
    peer.send_startup(REQUEST_KEY, startup)
    return peer, peer.receive_startup(REPLY_KEY)


def open_our_port(rig: Rig, ports: tuple[int, int] = DEFAULT_PORTS) -> socket.socket:
    listener = rig.open_socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind((rig.address, port_of(OUR_NUMBER, ports)))
    listener.listen()
    return listener


def take_call(rig: Rig, listener: socket.socket) -> Startup:
    tcp, (source, _) = listener.accept()
    assert source == rig.their_address
    with tcp:
        return Connection(tcp).receive_startup(REQUEST_KEY)


def expect_deferred(rig: Rig, port: int, private_data: bytes) -> None:
    peer, reply = call(rig, port, request(private_data))
    assert reply.flags & REJECT and reply.private_data == MAGIC, reply
    peer.expect_close()


def expect_let_in(rig: Rig, port: int, startup: Startup) -> None:
    peer, reply = call(rig, port, startup)
    assert reply.flags == CRC | ACCEPTANCE, reply
    peer.tcp.sendall(mpa.frame(HELLO, crc=True))
    data, region = noise(100), rig.post_receive(100)
    peer.send(Segment(rdmap.SEND, data))
    rig.expect_received(region, data)


def waiting_qp(rig: Rig, ports: tuple[int, int] = DEFAULT_PORTS) -> tuple[int, int, bytes]:
    """Return the number, port and token of a QP that has called in vain, and awaits our call."""
    number = rig.agent.create_qp(RC)
    port = port_of(number, ports)
    assert not listens(rig, port), "the port is open for a QP in INIT"
    with open_our_port(rig, ports) as listener:
        rig.agent.call("join", rig.address, OUR_NUMBER)
        token = take_call(rig, listener).private_data[16:24]
    await_listening(rig, port, True)
    return number, port, token


def case_listens_only_while_a_qp_waits(rig: Rig) -> None:
    number, port, token = waiting_qp(rig)
    expect_let_in(rig, port, request(greeting(RC, OUR_NUMBER, number, token)))
    await_listening(rig, port, False)
    rig.reset()
    for ending in ("abort", "reset"):
        _, port, _ = waiting_qp(rig)
        rig.agent.call(ending)
        await_listening(rig, port, False)
        rig.reset()


def case_lets_in_only_the_qp_that_was_named(rig: Rig) -> None:
    rig.set_parameter("ports", "{}-{}".format(*OTHER_PORTS))
    number, port, token = waiting_qp(rig, OTHER_PORTS)
    right = greeting(RC, OUR_NUMBER, number, token)
    for startup, source in ((request(right), rig.other_address),
                            (request(greeting(RC, OUR_NUMBER + 1, number, token)), ""),
                            (request(greeting(RC, OUR_NUMBER, number ^ 1, token)), ""),
                            (request(greeting(UC, OUR_NUMBER, number, token)), ""),
                            (request(b"\0" + right[1:]), ""),
                            (request(right[:-1]), ""),
                            (request(right)._replace(flags=CRC), "")):
        peer, reply = call(rig, port, startup, source)
        assert reply.flags & REJECT, f"{startup} from {source or rig.address} was let in"
        peer.expect_close()
    # None of that has harmed the QP.
    expect_let_in(rig, port, request(right))


def case_calls_back_whoever_only_knows_the_numbers(rig: Rig) -> None:
    """Any user at the peer's address can read those from `rdma resource`."""
    number, port, token = waiting_qp(rig)
    claim = greeting(RC, OUR_NUMBER, number)
    for private_data in (claim, greeting(RC, OUR_NUMBER, number, noise(8), b"impostor")):
        with open_our_port(rig) as listener:
            expect_deferred(rig, port, private_data)
            assert take_call(rig, listener).private_data == greeting(
                RC, number, OUR_NUMBER, private_data[16:24], token)
    expect_let_in(rig, port, request(greeting(RC, OUR_NUMBER, number, token)))


def case_calls_the_port_of_its_peer(rig: Rig) -> None:
    tokens = set()
    for kind, ports in ((RC, DEFAULT_PORTS), (UC, OTHER_PORTS)):
        if ports != DEFAULT_PORTS:
            rig.set_parameter("ports", "{}-{}".format(*ports))
        listener = open_our_port(rig, ports)
        number = rig.agent.create_qp(kind)
        rig.agent.call("join", rig.address, OUR_NUMBER)
        found = take_call(rig, listener)
        tokens.add(token := found.private_data[16:24])
        assert (found.revision, found.flags, found.private_data) == \
            (2, CRC | OFFER, greeting(kind, number, OUR_NUMBER, token=token)), found
        rig.reset()
    assert len(tokens) == 2
