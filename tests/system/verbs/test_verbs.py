# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The meaning of requests, connections and limits, between two zwarp ends."""

import pytest

from harness.guest import drivers
from support import stock, verbs

pytestmark = [verbs.both_engines, pytest.mark.roce]

BEYOND_IWARP = ("immediate/", "atomics/", "windows/", "regions/", "srq/", "cq/", "wr-calls/",
                "threads/")


@stock.either_crc(without=stock.long_in_guests)
@pytest.mark.delayed
def test_requests(pair, crc):
    drivers.set_parameters(pair.server.guest, crc=crc)
    verbs.run_cases(pair, "requests/", "late/")


@stock.long_in_guests
def test_send_waits_for_its_receive_without_limit(pair):
    verbs.run_cases(pair, "very-late/")


@pytest.mark.delayed
def test_connections(pair):
    verbs.run_cases(pair, "connections/", "disconnect/", "process/burst", "churn/")


def test_limits(pair):
    # The user-level engine locks no memory, and its tests are allowed none.
    locking = [] if pair.native else ["limits/locked-memory"]
    verbs.run_cases(pair, "limits/promised-room", "limits/queue-sizes", "limits/oversized-requests",
                    "limits/full-queues", *locking)


def test_operations_and_objects(pair):
    verbs.run_cases(pair, *BEYOND_IWARP)


def test_operations_and_objects_by_hand(pair):
    """These are posted with ibv_wr_*, and go without CRC."""
    drivers.set_parameters(pair.server.guest, crc=0)
    verbs.run_cases(pair, *BEYOND_IWARP, options=["--by-hand", "--wr-calls"])


def test_unreliable_transports_and_service_quality(pair):
    if pair.native:
        pair.server.guest.may_capture = True
    verbs.run_cases(pair, "uc/", "ud/", "classes/", "pacing/")
    verbs.run_cases(pair, "uc/operations", "ud/", "classes/", options=["--wr-calls"], family="ipv6")


@pytest.mark.long
def test_pacing_rates_of_the_sockets(pair):
    """ss takes seconds under emulation."""
    verbs.run_cases(pair, "socket-rate/")
    verbs.run_cases(pair, "socket-rate/changed", options=["--by-hand"])
