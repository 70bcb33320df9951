# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Markers and early placement between two zwarp ends. test_plain_peer.py checks the bytes."""

import pytest

from harness.guest import drivers
from support import verbs
from support.stock import long
from support.verbs import MIB, check_data


def impair(pair):
    for node in pair:
        node.netem("loss 2% delay 2ms reorder 10%")


def total(pair, counter):
    return sum(node.counters()[counter] for node in pair)


@verbs.both_engines
@pytest.mark.parametrize("crc, options", [(1, []), long(0, ["--by-hand"]), long(0, []),
                                          long(1, ["--by-hand"])],
                         ids=["crc", "by_hand", "no_crc", "crc_by_hand"])
def test_data_with_markers(pair, crc, options):
    drivers.set_parameters(pair.server.guest, markers=1)
    with verbs.expect_markers(pair):
        check_data(pair, crc, max_size=MIB, options=options)
    if not pair.native:  # that engine copies every frame
        assert total(pair, "tx_zerocopy_bytes") == 0, "a frame with markers went without a copy"


@pytest.mark.parametrize("crc, strict, rounds", [(1, 0, 3), long(0, 0, 30), long(1, 1, 30)])
def test_early_placement_places_each_byte_once(pair, port, crc, strict, rounds):
    """The stream checks every byte, and the order of completions."""
    drivers.set_parameters(pair.server.guest, early_placement=1, crc=crc, strict=strict)
    impair(pair)
    verbs.run_stream(pair, port, rounds)
    counters = [node.counters() for node in pair]
    assert [each["rx_placed_bytes"] for each in counters] == 2 * [rounds * verbs.ROUND_BYTES]
    early = sum(each["rx_early_placed_bytes"] for each in counters)
    assert early > 0

    verbs.run_cases(pair, "data/gather-and-scatter", options=["--by-hand"])
    assert total(pair, "rx_early_placed_bytes") == early, "a QP connected by hand placed early"


@pytest.mark.long
@pytest.mark.parametrize("options", [[], ["--by-hand"]], ids=["rdma_cm", "by_hand"])
def test_data_with_early_placement(pair, options):
    drivers.set_parameters(pair.server.guest, early_placement=1)
    impair(pair)
    check_data(pair, crc=1, max_size=4 * MIB, also=["late/"], options=options)
    assert bool(total(pair, "rx_early_placed_bytes")) == (not options)
