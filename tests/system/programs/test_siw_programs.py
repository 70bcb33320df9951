# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stock programs with zwarp at one end and siw, a plain iWARP peer, at the other."""

import pytest

from harness.guest import drivers
from support import stock

# In one guest, siw would answer a wildcard listen that was meant for the other namespace.
pytestmark = [pytest.mark.long, pytest.mark.kernels("6.12"), pytest.mark.networks("two_guests"),
              stock.uses_siw]


@pytest.fixture(params=["client", "server"], ids=["siw_initiates", "siw_responds"])
def mixed_pair(request, pair):
    drivers.attach(getattr(pair, request.param), "siw")
    return pair


def test_librdmacm_programs(mixed_pair, port):
    stock.rping(mixed_pair, port, mixed_pair.server.ipv4)
    stock.rdma_server(mixed_pair, port + 1)
    stock.rstream(mixed_pair, port + 2, 300000, 5, {})


def drop_refusals(node):
    """Make its TCP send the SYN again, by dropping resets with the sequence number 0."""
    node.guest.run(["modprobe", "--all", "sch_ingress", "cls_u32", "act_gact"])
    node.run(f"tc qdisc add dev {node.netdev} ingress")
    node.guest.undo.callback(node.run, f"tc qdisc del dev {node.netdev} ingress")
    node.run(f"tc filter add dev {node.netdev} ingress protocol ip u32 match ip protocol 6 0xff "
             "match u32 0 0xffffffff at 24 match u8 4 4 at 33 action drop")


def test_perftest_with_rdma_cm(mixed_pair, port):
    tools = stock.BANDWIDTH + stock.LATENCY
    if mixed_pair.client.device.startswith("siw"):
        # The client calls while the server is about to listen, and crashes if it is refused.
        # zwarp calls again by itself.
        drop_refusals(mixed_pair.client)
        # Its server sends first, which RFC 5044 forbids, and siw asks for no peer-to-peer mode.
        tools.remove("ib_write_lat")
    for offset, tool in enumerate(tools):
        stock.check_perftest(mixed_pair, port + offset, tool, [], iterations=20)
