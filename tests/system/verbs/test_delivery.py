# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A success means that the data arrived, and a connection lives as long as on an adapter."""

import time

import pytest

from harness.guest import drivers
from support import cuts, stock, verbs

pytestmark = pytest.mark.delayed

PEER_TIMEOUT = 2
# Longer than a request waits for a silent peer, if its QP was connected by hand.
PATIENCE = 12
# What the manual promises, in seconds.
LIMIT = 5


@verbs.both_engines
@pytest.mark.roce
def test_success_means_placed(pair):
    verbs.run_cases(pair, "arrived/", "last-sends/")


@verbs.both_engines
@pytest.mark.roce
def test_disconnect_waits_for_the_last_completions_to_be_polled(pair):
    verbs.run_cases(pair, "unpolled/")


@verbs.both_engines
@pytest.mark.roce
def test_receiver_that_leaves_still_confirms(pair):
    """On the user-level engine, only a process that gets to run can."""
    if pair.native:
        verbs.run_cases(pair, *["last-receive/exit"] * 10, options=["--rounds", 60])
    else:
        verbs.run_cases(pair, "last-receive/")


@pytest.mark.user_level("side_by_side", sanitized=verbs.SANITIZED)
@pytest.mark.kernels()
def test_receiver_that_exits_with_a_full_socket_still_confirms(pair):
    pair.server.sysctl("net.ipv4.tcp_wmem", "16384 16384 16384")
    verbs.run_cases(pair, *["last-receive/exit"] * 30, options=["--rounds", 60])


@verbs.both_engines
def test_success_means_acknowledged_by_a_plain_peer(pair):
    drivers.set_parameters(pair.server.guest, strict=1)
    verbs.run_cases(pair, "last-sends/")


def change_sources(pair):
    verbs.run_cases(pair, "changing-source/", options=["--rounds", 400 if pair.native else 20])
    counters = pair.server.counters()
    assert counters["crc_errors"] == counters["terminates_sent"] == 0


@pytest.mark.user_level("side_by_side")
@pytest.mark.roce
def test_source_that_changes(pair):
    change_sources(pair)


@pytest.mark.user_level("side_by_side")
def test_source_that_changes_towards_a_plain_peer(pair):
    drivers.set_parameters(pair.server.guest, strict=1)
    change_sources(pair)
    assert pair.server.counters()["rx_changed_frames"] == 0


@verbs.both_engines
@pytest.mark.networks("side_by_side")
@pytest.mark.parametrize("seconds", [3 * PEER_TIMEOUT, stock.long(70)])
@pytest.mark.long_in_guests
@pytest.mark.roce
def test_idle_qp_outlives_an_outage(pair, seconds):
    drivers.set_parameters(pair.server.guest, peer_timeout=PEER_TIMEOUT)
    process = verbs.start_until_ready(pair, "outage/idle")
    with cuts.link_down(pair, pair.client):
        time.sleep(seconds)
    verbs.finish(process)
    assert [node.counters()["peer_timeouts"] for node in pair] == [1, 1], "only UC asks"


@pytest.mark.kernels()
@pytest.mark.user_level("side_by_side")
def test_stopped_peer_is_alive(pair, port):
    """The module takes data whatever its process does."""
    drivers.set_parameters(pair.server.guest, peer_timeout=PEER_TIMEOUT)
    processes = [
        verbs.start_until_ready(pair, "stopped/after", "--port", port),
        verbs.start_until_ready(pair, "stopped/after", "--port", port + 1, "--by-hand"),
        verbs.start_until_ready(pair, "stopped/before", "--port", port + 2, "--by-hand")]
    time.sleep(PATIENCE)
    for process in processes:
        verbs.finish(process)


@pytest.mark.roce
def test_congested_qps_die_together(pair):
    """Each has pages in a queue that never moves, for which it would wait a tenth of a second."""
    process = verbs.start_until_ready(pair, "congested", "--by-hand")
    pair.client.run(["tc", "qdisc", "replace", "dev", pair.client.netdev, "root", "plug",
                     "limit", 10_000_000])
    process.close_input()
    verbs.await_cue(process, "congested", verbs.TIMEOUT)
    process.kill()
    process.wait(LIMIT, check=False)
