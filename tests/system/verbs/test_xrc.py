# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""XRC and Atomic Write."""

import pytest

from support import verbs


@verbs.both_engines
@pytest.mark.parametrize("options", [
    pytest.param([], id="post_send"),
    pytest.param(["--wr-calls"], id="wr_calls", marks=pytest.mark.long_in_guests)])
@pytest.mark.roce
@pytest.mark.delayed
def test_xrc(pair, options):
    verbs.run_cases(pair, "xrc/", options=options)


@pytest.mark.networks("side_by_side")
@pytest.mark.roce(only=True, quick=True)
def test_rdma_cm_on_a_roce_link(pair):
    verbs.run_cases(pair, "cm-xrc")


@verbs.both_engines
@pytest.mark.kernels()
def test_rdma_cm_on_the_user_level_engine(pair):
    verbs.run_cases(pair, "cm-xrc")


@pytest.mark.roce
@pytest.mark.delayed
@pytest.mark.lean
@pytest.mark.every_kernel
def test_domain_shared_between_processes(pair):
    verbs.run_cases(pair, "shared-xrc/", "xrc/opened-qp", "xrc/srq-destroyed")


@verbs.both_engines
@pytest.mark.roce
@pytest.mark.delayed
def test_atomic_write(pair):
    verbs.run_cases(pair, "atomic-write/")


@verbs.both_engines
def test_atomic_write_to_a_plain_peer(pair):
    verbs.use_large_plain_frames(pair)
    verbs.run_cases(pair, "plain-atomic-write")
