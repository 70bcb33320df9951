# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""UD's messages as UDP carries them, from Documentation/wire.md."""

import socket
import struct

from .. import mpa
from ..agent import SOLICITED, UD, WC_GRH, WC_RECV, WC_WITH_IMM, WR_SEND, WR_SEND_WITH_IMM, Region
from . import Rig, noise
from .direct import DEFAULT_PORTS, OUR_NUMBER, port_of

QKEY = 0x12345678  # of the agent's QPs
MULTICAST_QP = 0xFFFFFF
GROUP = "ff12:401b::7"
FLAG_SOLICITED, FLAG_IMMEDIATE = 0x01, 0x02
GRH_SIZE = 40


def gid(address: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6, address if ":" in address else "::ffff:" + address)


def header(address: str, target: int, source: int, qkey: int = QKEY, flags: int = 0,
           immediate: int = 0, traffic_class: int = 0) -> bytes:
    return struct.pack("!HBBIIIIBBxx16s", 0x7A77, 1, flags, target, source, qkey, immediate,
                       traffic_class, 1, gid(address))


def open_udp(rig: Rig, address: str, port: int) -> socket.socket:
    udp = rig.open_socket(socket.SOCK_DGRAM)
    udp.bind((address, port))
    return udp


def expect_datagram(rig: Rig, receive: Region, address: str, data: bytes, immediate: int = 0,
                    traffic_class: int = 0) -> None:
    done = rig.agent.expect_completion("receive", receive)
    flags = WC_GRH | (WC_WITH_IMM if immediate else 0)
    assert done == (GRH_SIZE + len(data), WC_RECV, flags, immediate, OUR_NUMBER), done
    grh = struct.pack("!IHBB", 6 << 28 | traffic_class << 20, len(data), 0x1B, 1)
    assert rig.agent.load(receive) == grh + gid(rig.address) + gid(address) + data


def case_out(rig: Rig) -> None:
    udp = open_udp(rig, rig.address, port_of(OUR_NUMBER))
    number = rig.agent.create_qp(UD)
    rig.agent.call("join", rig.address, OUR_NUMBER)
    for size, verb, flags, qkey, fields in (
            (1024, WR_SEND, 0, 77, (77,)),
            (3, WR_SEND, SOLICITED, 0x80000000, (QKEY, FLAG_SOLICITED)),
            (0, WR_SEND_WITH_IMM, 0, 77, (77, FLAG_IMMEDIATE, 0xA1B2C3D4))):
        data = noise(size)
        region = rig.agent.region(data)
        rig.agent.post(verb, region, key=qkey, flags=flags, immediate=0xA1B2C3D4)
        found, (source, _) = udp.recvfrom(2000)
        assert source == rig.their_address
        assert found == header(rig.address, OUR_NUMBER, number, *fields) + data, found[:40].hex()
        rig.agent.expect_completion("send", region)


def case_in(rig: Rig) -> None:
    """The receive is left for the one datagram that is right."""
    udp = open_udp(rig, rig.address, 0)
    number = rig.agent.create_qp(UD)
    data, receive = noise(100), rig.post_receive(GRH_SIZE + 100)
    right = header(rig.their_address, number, OUR_NUMBER, QKEY, FLAG_IMMEDIATE, 0xA1B2C3D4, 0x68)
    for datagram in (b"", right[:-1], b"\0" + right[1:], right[:2] + b"\2" + right[3:],
                     header(rig.their_address, number ^ 1, OUR_NUMBER),
                     header(rig.their_address, number, OUR_NUMBER, QKEY + 1),
                     right + bytes(4097), right + data):
        udp.sendto(datagram, (rig.their_address, port_of(number)))
    expect_datagram(rig, receive, rig.their_address, data, 0xA1B2C3D4, 0x68)


def case_multicast(rig: Rig) -> None:
    group = bytes([239, 194]) + (mpa.crc32c(gid(GROUP)) & 0xFFFF).to_bytes(2, "big")
    target = (socket.inet_ntoa(group), DEFAULT_PORTS[1])
    udp = open_udp(rig, *target)
    ours = socket.inet_aton(rig.address)
    udp.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group + ours)
    udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, ours)
    number = rig.agent.create_qp(UD)

    data = noise(100)
    region = rig.agent.region(data)
    rig.agent.call("join", GROUP, MULTICAST_QP)
    rig.agent.post(WR_SEND, region, key=QKEY)
    assert udp.recv(2000) == header(GROUP, MULTICAST_QP, number) + data
    rig.agent.expect_completion("send", region)

    rig.agent.call("attach", GROUP, 1)
    receive = rig.post_receive(GRH_SIZE + 100)
    # Another GID may share the IP group.
    udp.sendto(header("ff12:401b::8", MULTICAST_QP, OUR_NUMBER) + noise(100), target)
    # Nor does the header alone make it the group's.
    udp.sendto(header(GROUP, MULTICAST_QP, OUR_NUMBER) + noise(100), (rig.their_address, target[1]))
    udp.sendto(header(GROUP, MULTICAST_QP, OUR_NUMBER) + data, target)
    expect_datagram(rig, receive, GROUP, data)
    rig.agent.call("attach", GROUP, 0)
