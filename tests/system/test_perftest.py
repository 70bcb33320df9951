# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stock perftest, connected through rdma_cm."""

import pytest

from harness import perftest

pytestmark = pytest.mark.networks("namespaces", "two_guests")

BANDWIDTH = ["ib_write_bw", "ib_read_bw", "ib_send_bw"]
LATENCY = ["ib_write_lat", "ib_read_lat", "ib_send_lat"]
# The Write tools have no -e: their server gets no completion to wait for.
WITH_EVENTS = ["ib_read_bw", "ib_send_bw", "ib_read_lat", "ib_send_lat"]


def check(pair, port, tool, arguments, sizes, iterations, streams=1):
    """The table must have every size, and that much data must have crossed the link."""
    before = pair.client.link_bytes()
    client = perftest.run(pair, tool, [*arguments, "-n", iterations], port=port)
    rows = perftest.rows(client)

    assert "Transport type : IW" in client.stdout
    assert [row.size for row in rows] == sizes
    for row in rows:
        assert row.iterations >= iterations
        assert (row.million_per_second if tool in BANDWIDTH else row.median_microseconds) > 0
    assert pair.client.link_bytes() - before >= sum(sizes) * iterations * streams


def usual_size(tool):
    return 65536 if tool in BANDWIDTH else 2


@pytest.mark.parametrize("tool", BANDWIDTH + LATENCY)
def test_default_size(pair, port, tool):
    check(pair, port, tool, [], [usual_size(tool)], 200)


@pytest.mark.parametrize("tool", BANDWIDTH + LATENCY)
def test_all_sizes(pair, port, tool):
    check(pair, port, tool, ["-a"], [2 ** power for power in range(1, 24)], 5)


@pytest.mark.parametrize("tool", BANDWIDTH)
def test_both_directions(pair, port, tool):
    check(pair, port, tool, ["-b"], [usual_size(tool)], 200, streams=2)


@pytest.mark.parametrize("tool", BANDWIDTH)
def test_64_queue_pairs(pair, port, tool):
    check(pair, port, tool, ["-q", 64], [usual_size(tool)], 5, streams=64)


@pytest.mark.parametrize("tool", WITH_EVENTS)
def test_events(pair, port, tool):
    check(pair, port, tool, ["-e"], [usual_size(tool)], 200)
