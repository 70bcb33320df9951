# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Against a device whose host is reached by another interface than the device's."""

from ..agent import RC, UD, WR_SEND
from ..mpa import REJECT, REPLY_KEY, REQUEST_KEY
from . import Rig, noise
from .datagrams import GRH_SIZE, QKEY, header, open_udp
from .direct import OUR_NUMBER, listens, port_of, request


def case_datagram(rig: Rig) -> None:
    """The receive is left for what the QP then sends to itself."""
    number = rig.agent.create_qp(UD)
    data, receive = noise(100), rig.post_receive(GRH_SIZE + 100)
    open_udp(rig, rig.address, 0).sendto(header(rig.their_address, number, OUR_NUMBER) + noise(100),
                                         (rig.their_address, port_of(number)))
    assert not listens(rig, 9), "once this is refused, the datagram has arrived too"
    rig.agent.call("join", rig.their_address, number)
    rig.agent.post(WR_SEND, rig.agent.region(data), key=QKEY)
    rig.agent.expect_completion("receive", receive)
    assert rig.agent.load(receive)[GRH_SIZE:] == data


def case_call_to_a_qp(rig: Rig) -> None:
    number = rig.agent.create_qp(RC)
    rig.agent.call("join", rig.address, OUR_NUMBER)
    assert not listens(rig, port_of(number))


def case_call_to_a_listener(rig: Rig) -> None:
    try:
        peer = rig.open_tcp()
    except ConnectionRefusedError:
        return
    peer.send_startup(REQUEST_KEY, request(b""))
    assert peer.receive_startup(REPLY_KEY).flags & REJECT
