# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Every byte of every operation arrives, on good networks and bad ones."""

import pytest

from harness.guest import drivers
from support import stock, verbs
from support.verbs import MIB, check_data

natively_if_long = pytest.mark.user_level(stock.long("side_by_side"), sanitized=verbs.SANITIZED)


@pytest.mark.every_kernel
@verbs.both_engines
@stock.either_crc()
@pytest.mark.delayed
@pytest.mark.roce
def test_clean_link(pair, crc):
    check_data(pair, crc)


@natively_if_long
@stock.either_crc(without=pytest.mark.long)
@pytest.mark.roce
def test_loss_and_delay(pair, crc):
    before = pair.client.tcp_statistic("RetransSegs")
    verbs.lose_packets(pair)
    check_data(pair, crc, also=["disconnect/"])
    assert pair.client.tcp_statistic("RetransSegs") > before


@verbs.both_engines
@stock.either_crc(without=stock.long_in_guests)
@pytest.mark.parametrize("mibs", [
    2, pytest.param(64, marks=[pytest.mark.long, pytest.mark.uninstrumented])])
@pytest.mark.roce
def test_smallest_receive_buffer(pair, crc, mibs):
    for node in pair:
        node.sysctl("net.ipv4.tcp_rmem", "4096 4096 4096")
    check_data(pair, crc, mibs * MIB)


@verbs.both_engines
@pytest.mark.delayed
@pytest.mark.long_in_guests
@pytest.mark.roce
def test_ipv6(pair):
    check_data(pair, crc=1, max_size=MIB, family="ipv6")


@verbs.both_engines
@pytest.mark.delayed
@pytest.mark.long_in_guests
@pytest.mark.roce
def test_by_hand(pair):
    check_data(pair, crc=1, max_size=MIB, also=["requests/", "late/"], options=["--by-hand"])
    verbs.run_cases(pair, "data/gather-and-scatter", "data/pipeline", "late/in-both-directions",
                    options=["--by-hand"], family="ipv6")


@verbs.both_engines
@pytest.mark.long
@pytest.mark.parametrize("family, crc", [("ipv4", 0), ("ipv6", 1)])
@pytest.mark.roce
def test_by_hand_under_loss(pair, family, crc):
    if pair.native:
        family = "ipv4"  # the only one that loses packets there
    verbs.lose_packets(pair)
    check_data(pair, crc, also=["requests/", "late/"], family=family, options=["--by-hand"])
    verbs.run_cases(pair, "immediate/", "atomics/", "srq/late", "by-hand/same-moment",
                    "by-hand/reconnect", "by-hand/receiver-", options=["--by-hand"], family=family)


@verbs.both_engines
@pytest.mark.delayed
@pytest.mark.long_in_guests
def test_plain_frames(pair):
    drivers.set_parameters(pair.server.guest, strict=1)
    check_data(pair, crc=1, max_size=4 * MIB, also=["requests/", "disconnect/"])


@natively_if_long
@stock.either_crc(without=stock.long_in_guests)
@pytest.mark.long_in_guests
def test_large_plain_frames_under_loss(pair, crc):
    """Requests complete when TCP lets go of them, which has to be after any retransmission."""
    verbs.use_large_plain_frames(pair)
    verbs.lose_packets(pair)
    check_data(pair, crc, max_size=4 * MIB, also=["disconnect/"])
