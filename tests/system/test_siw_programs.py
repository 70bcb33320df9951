# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stock programs with zwarp at one end and siw, a plain iWARP peer, at the other."""

import pytest

import stock
import test_perftest
import test_rdmacm_tools
from harness import drivers

# In one guest, siw would answer a wildcard listen that was meant for the other namespace.
pytestmark = [pytest.mark.long, pytest.mark.kernels("6.12"), pytest.mark.networks("two_guests")]


@pytest.fixture(params=["client", "server"], ids=["siw_initiates", "siw_responds"])
def mixed_pair(request, pair):
    drivers.attach(getattr(pair, request.param), "siw")
    return pair


def test_librdmacm_programs(mixed_pair, port):
    stock.rping(mixed_pair, port, mixed_pair.server.ipv4)
    test_rdmacm_tools.test_rdma_server(mixed_pair, port + 1)
    test_rdmacm_tools.test_rstream(mixed_pair, port + 2, 300000, 5, {})


def test_perftest_with_rdma_cm(mixed_pair, port):
    for offset, tool in enumerate(test_perftest.BANDWIDTH + test_perftest.LATENCY):
        test_perftest.check(mixed_pair, port + offset, tool, [], iterations=20)
