# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The sockets layer, call by call. The cases are in tests/sockets."""

import sys

import pytest

from harness.guest import drivers
from support import stock
from support.layer import TIMEOUT, Layer

pytestmark = [pytest.mark.networks("side_by_side"),
              pytest.mark.user_level("side_by_side")]


def run_cases(pair, port, *words, family="ipv4"):
    addresses = [getattr(node, family) for node in pair]
    command = Layer(pair, port).command(sys.executable, "-B", "-S", "tests/sockets", *addresses,
                                        *words)
    with stock.placing(pair, 100000):
        pair.server.run(command, timeout=10 * TIMEOUT).expect(r"^all \d+ cases passed$")


@pytest.mark.roce
def test_extension_and_a_few_random_sequences(pair, port):
    run_cases(pair, port, "extension", "seeds=1-4")


@pytest.mark.roce
def test_killed_and_stopped_processes(pair, port):
    run_cases(pair, port, "deaths")


@stock.long_in_guests
@pytest.mark.roce
def test_calls_upgrades_and_processes(pair, port):
    run_cases(pair, port, "calls", "upgrades", "processes", "policies")


@stock.long_in_guests
def test_calls_in_signal_handlers(pair, port):
    command = Layer(pair, port).command("build/tests/sockets/handlers", pair.server.ipv4)
    pair.server.run(command, timeout=TIMEOUT).expect(r"^320 signals handled$")


def run_threads(pair, port, case, **settings):
    command = Layer(pair, port).command("build/tests/sockets/threads", pair.server.ipv4, case,
                                        **settings)
    pair.server.run(command, timeout=TIMEOUT).expect(r"^passed$")


@stock.long_in_guests
def test_a_thread_that_is_held_inside_the_layer_holds_up_no_other(pair, port):
    run_threads(pair, port, "held")


@pytest.mark.long
def test_threads_share_an_epoll_set_while_the_process_forks(pair, port):
    run_threads(pair, port, "crowd")


@pytest.mark.long
def test_progress_threads_grow_with_the_load(pair, port):
    run_threads(pair, port, "growth", spin=0)


@stock.long_in_guests
def test_same_as_the_kernels_tcp(pair, port):
    run_cases(pair, port, "seeds=5-60", "process-seeds=1-8")


@pytest.mark.long
def test_idle_tcp_connections_are_kept_alive(pair, port):
    run_cases(pair, port, "idle.probes_pass_unseen_and_end_nothing")


@pytest.mark.long
@pytest.mark.kernels()
def test_keepalive_time_that_setsockopt_would_refuse(pair, port):
    pair.server.sysctl("net.ipv4.tcp_keepalive_time", 86400)
    run_cases(pair, port, "idle.options_outlast_a_probe")


@pytest.mark.long
@pytest.mark.kernels()
def test_many_more_random_sequences(pair, port):
    run_cases(pair, port, "seeds=61-1500", "process-seeds=9-200")


@pytest.mark.long
def test_over_ipv6_without_crc(pair, port):
    drivers.set_parameters(pair.server.guest, crc=0)
    run_cases(pair, port, "calls", "upgrades", "processes", "extension", family="ipv6")
