# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""librdmacm's own programs. Their exit status says little, so their output is read."""

import pytest

from support import programs, stock, verbs

pytestmark = stock.mainly_one_guest

# Told that it is on InfiniBand, librdmacm disconnects by way of ERR, and rsockets use immediates.
both_transports = pytest.mark.parametrize("env", [{}, stock.AS_INFINIBAND], ids=["iwarp", "as_ib"])


@stock.both_engines
@pytest.mark.parametrize("family, wildcard", [("ipv4", "0.0.0.0"), ("ipv6", "::")])
def test_rping(pair, port, family, wildcard):
    stock.rping(pair, port, getattr(pair.server, family), wildcard)


@stock.both_engines
def test_ucmatose(pair, port):
    programs.ucmatose(pair, port)


@stock.both_engines
@pytest.mark.kernels()
def test_udaddy(pair):
    programs.udaddy(pair)


@pytest.mark.user_level(stock.long("loopback"), "namespaces")
@pytest.mark.kernels()
def test_mckey(pair):
    for node in {node.netns: node for node in pair}.values():
        node.ip(f"route add default dev {node.netdev} src {node.ipv4}")
    programs.mckey(pair)


@stock.both_engines
def test_rdma_server(pair, port):
    stock.rdma_server(pair, port)


@pytest.mark.parametrize("size, count", [stock.long(64, 100), (300000, 5)])
@both_transports
def test_rstream(pair, port, size, count, env):
    stock.rstream(pair, port, size, count, env)


def test_rcopy(pair, port):
    programs.rcopy(pair, port)


@pytest.mark.networks("namespaces")
def test_disconnect_as_infiniband_loses_nothing(pair):
    verbs.expect_all_passed(pair.server.guest.run(
        pair.verbs_test("disconnect/"), env=stock.AS_INFINIBAND, timeout=verbs.TIMEOUT))
