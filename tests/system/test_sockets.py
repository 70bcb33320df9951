# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The sockets layer, call by call. The cases are in tests/sockets."""

import sys

import pytest

import stock
from layer import TIMEOUT, Layer

pytestmark = [stock.mainly_newest_kernel, pytest.mark.networks("side_by_side"),
              pytest.mark.user_level("side_by_side")]


def run_cases(pair, port, *words, family="ipv4", **settings):
    done = pair.server.run(
        Layer(pair.server.guest, port).command(
            sys.executable, "-B", "-S", "tests/sockets",
            *(getattr(node, family) for node in pair), *words, **settings),
        timeout=10 * TIMEOUT)
    done.expect(r"^all \d+ cases passed$")


@pytest.mark.parametrize("cases", ["calls", "upgrades", "processes", "extension"])
def test_behaviour(pair, port, cases):
    run_cases(pair, port, cases)


def test_same_as_the_kernels_tcp(pair, port):
    run_cases(pair, port, "seeds=1-20")
