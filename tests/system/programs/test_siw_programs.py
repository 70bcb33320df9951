# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stock programs with zwarp at one end and siw, a plain iWARP peer, at the other."""

import pytest

from harness.guest import drivers
from support import stock

# In one guest, siw would answer a wildcard listen that was meant for the other namespace.
pytestmark = [pytest.mark.long, pytest.mark.kernels("6.12"), pytest.mark.networks("two_guests")]


@pytest.fixture(params=["client", "server"], ids=["siw_initiates", "siw_responds"])
def mixed_pair(request, pair):
    drivers.attach(getattr(pair, request.param), "siw")
    return pair


def test_librdmacm_programs(mixed_pair, port):
    stock.rping(mixed_pair, port, mixed_pair.server.ipv4)
    stock.rdma_server(mixed_pair, port + 1)
    stock.rstream(mixed_pair, port + 2, 300000, 5, {})


def test_perftest_with_rdma_cm(mixed_pair, port):
    for offset, tool in enumerate(stock.BANDWIDTH + stock.LATENCY):
        stock.check_perftest(mixed_pair, port + offset, tool, [], iterations=20)
