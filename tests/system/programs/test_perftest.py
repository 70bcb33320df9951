# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stock perftest, connected through rdma_cm and by hand. It checks no data."""

import pytest

from support import programs, stock
from support.stock import ATOMIC, BANDWIDTH, LATENCY, check_perftest, only_long_but

pytestmark = stock.mainly_one_guest

SEND = ["ib_send_bw", "ib_send_lat"]
# The Write tools have no -e: their server gets no completion to wait for.
WITH_EVENTS = ["ib_read_bw", "ib_send_bw", "ib_read_lat", "ib_send_lat"]
USUAL = [("ib_write_bw", "rdma_cm"), ("ib_send_bw", "by_hand"), ("ib_read_lat", "by_hand")]

both_ways = pytest.mark.parametrize("rdma_cm", [True, False], ids=["rdma_cm", "by_hand"])
one_guest = pytest.mark.networks("namespaces")


@stock.both_engines
@pytest.mark.parametrize("tool, rdma_cm", [
    pytest.param(tool, rdma_cm, id=f"{tool}-{way}",
                 marks=() if (tool, way) in USUAL else pytest.mark.long)
    for tool in BANDWIDTH + LATENCY + ATOMIC
    for rdma_cm, way in [(True, "rdma_cm"), (False, "by_hand")]])
def test_default_size(pair, port, tool, rdma_cm):
    check_perftest(pair, port, tool, [], rdma_cm=rdma_cm)


@stock.both_engines
@pytest.mark.kernels()
@pytest.mark.parametrize("arguments, iterations", [
    pytest.param([], 1000, id="by_hand"), stock.long(["-R"], 1000, id="rdma_cm"),
    # Its server would wait for ever for a lost datagram, so all must fit in a socket's buffer.
    stock.long(["-R", "-c", "UD", "-n", 40], 40, id="rdma_cm_ud")])
def test_send_with_no_device_or_gid(pair, arguments, iterations):
    programs.send_with_no_device_or_gid(pair, arguments, iterations)


@pytest.mark.user_level("namespaces")
@stock.long_in_guests
@one_guest
@both_ways
@pytest.mark.parametrize("tool", only_long_but(["ib_atomic_lat"], ATOMIC))
def test_compare_and_swap(pair, port, tool, rdma_cm):
    check_perftest(pair, port, tool, ["-A", "CMP_AND_SWAP"], rdma_cm=rdma_cm)


@pytest.mark.user_level("namespaces")
@stock.long_in_guests
@one_guest
@both_ways
@pytest.mark.parametrize("tool", SEND)
def test_shared_receive_queue(pair, port, tool, rdma_cm):
    check_perftest(pair, port, tool, ["--use-srq"], rdma_cm=rdma_cm)


@stock.long_in_guests
@pytest.mark.user_level("namespaces")
@pytest.mark.parametrize("transport", ["UC", "UD"])
def test_unreliable_send(pair, port, transport):
    check_perftest(pair, port, "ib_send_lat", ["-c", transport], rdma_cm=False)


@pytest.mark.user_level("namespaces")
@pytest.mark.long
@one_guest
@pytest.mark.parametrize("tool, transport", [
    ("ib_write_bw", "UC"), ("ib_write_lat", "UC"), ("ib_send_bw", "UC"), ("ib_send_bw", "UD")])
def test_other_unreliable_traffic(pair, port, tool, transport):
    check_perftest(pair, port, tool, ["-c", transport, "-s", 1024], sizes=[1024], rdma_cm=False)


@pytest.mark.user_level("namespaces")
@pytest.mark.long
@pytest.mark.parametrize("tool", BANDWIDTH + LATENCY)
def test_all_sizes(pair, port, tool):
    check_perftest(pair, port, tool, ["-a"], sizes=[2 ** power for power in range(1, 24)],
                   iterations=5)


@stock.long_in_guests
@pytest.mark.user_level("namespaces")
@pytest.mark.parametrize("tool", only_long_but(["ib_read_bw"], BANDWIDTH))
def test_both_directions(pair, port, tool):
    check_perftest(pair, port, tool, ["-b"], streams=2)


@pytest.mark.user_level("namespaces")
@stock.long_in_guests
@both_ways
@pytest.mark.parametrize("tool", only_long_but(["ib_write_bw"], BANDWIDTH))
def test_64_queue_pairs(pair, port, tool, rdma_cm):
    check_perftest(pair, port, tool, ["-q", 64], iterations=5, streams=64, rdma_cm=rdma_cm)


@stock.long_in_guests
@pytest.mark.user_level("namespaces")
@pytest.mark.parametrize("tool", only_long_but(["ib_send_lat"], WITH_EVENTS))
def test_events(pair, port, tool):
    # An odd count gets one spare receive, so the client never sleeps for want of a credit.
    check_perftest(pair, port, tool, ["-e"], iterations=101)
