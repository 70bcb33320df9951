# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The user-level engine with several threads, and in a ping-pong."""

import pytest

from support import verbs

pytestmark = pytest.mark.kernels()


@pytest.mark.user_level("side_by_side", sanitized=verbs.SANITIZED)
def test_threads_on_different_cqs_share_no_lock(pair):
    verbs.run_cases(pair, "parallel/")


@pytest.mark.user_level("side_by_side")
def test_ack_rides_with_the_answer(pair):
    verbs.run_cases(pair, "ack-rides")


@pytest.mark.user_level("side_by_side")
def test_ack_that_waits_for_an_answer_outlives_its_process(pair):
    verbs.run_cases(pair, "unanswered/")
