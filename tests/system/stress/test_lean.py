# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A little of each kind of traffic, under KASAN and lockdep.

Emulated, those make each packet twenty times as slow, so the whole tests would take minutes.
"""

import pytest

from harness.guest import drivers
from support import verbs

pytestmark = [pytest.mark.lean, pytest.mark.instrumented, pytest.mark.delayed]

DATA = ["data/gather-and-scatter", "data/large"]
SMALL = ["--max-size", 256 * 1024]


def test_data_under_loss_and_endings(pair):
    verbs.lose_packets(pair)
    verbs.run_cases(pair, *DATA, "disconnect/", options=SMALL)
    assert pair.client.counters()["tx_zerocopy_bytes"] > 0
    for node in pair:
        node.netem("")
    verbs.run_cases(pair, "connections/rejection", "connections/nobody-listens", "cancel/",
                    "faults/remote/write-stale-key", "faults/receive/too-short")


def test_by_hand_without_crc(pair):
    drivers.set_parameters(pair.server.guest, crc=0)
    verbs.run_cases(pair, *DATA, "late/in-both-directions", "uc/operations", "ud/sizes",
                    "ud/multicast", "srq/in-turn", "windows/2/invalidate-in-mid-message",
                    options=[*SMALL, "--by-hand"])


def test_plain_frames(pair):
    verbs.use_large_plain_frames(pair)
    verbs.run_cases(pair, *DATA, "disconnect/", options=SMALL)
