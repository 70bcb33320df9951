# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Bad keys, bounds and rights between two zwarp ends, and the death of either."""

import pytest

from harness.guest import drivers
from support import verbs

pytestmark = pytest.mark.delayed


@verbs.both_engines
@pytest.mark.roce
def test_bad_requests(pair):
    verbs.run_cases(pair, "faults/")
    assert 0 < pair.client.counters()["terminates_received"]


@verbs.both_engines
@pytest.mark.roce
def test_bad_writes_without_crc(pair):
    """Payload is then placed as it arrives, and not a whole frame at a time."""
    drivers.set_parameters(pair.server.guest, crc=0)
    verbs.run_cases(pair, "faults/remote/write", "faults/receive/")


@pytest.mark.parametrize("victim", [0, 1], ids=["server", "client"])
@pytest.mark.parametrize("plain", [False, pytest.param(True, marks=pytest.mark.every_kernel)],
                         ids=["zwarp_peer", "plain_peer"])
@pytest.mark.roce
def test_kill_in_mid_transfer(pair, port, victim, plain):
    guest = pair.server.guest
    if plain:
        verbs.use_large_plain_frames(pair)
    ends = verbs.start_stream(pair, port)
    for process in ends:
        process.expect("^streaming$", verbs.TIMEOUT)
    # The link becomes the bottleneck, so the kill finds data queued in both directions.
    for node in pair:
        node.netem("rate 100mbit")
    ends[victim].kill()

    survivor = ends[1 - victim].wait(verbs.TIMEOUT)
    assert int(survivor.expect(r"^flushed \d+ requests and (\d+) receives$")[1]) > 0
    ends[victim].wait(check=False)
    guest.run(["rmmod", "zwarp"])
    assert not drivers.is_loaded(guest, "zwarp")
