# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The meaning of requests, connections and limits, between two zwarp ends."""

import pytest

import verbs
from harness import drivers


@pytest.mark.parametrize("crc", [0, 1], ids=["no_crc", "crc"])
def test_requests(pair, crc):
    drivers.set_parameters(pair.server.guest, crc=crc)
    verbs.run_cases(pair, "requests/", "late/")


def test_send_waits_for_its_receive_without_limit(pair):
    verbs.run_cases(pair, "very-late/")


def test_connections(pair):
    verbs.run_cases(pair, "connections/", "disconnect/", "churn/")


def test_limits(pair):
    verbs.run_cases(pair, "limits/")
