# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The kernel's own verbs, as the module in tests/consumer uses them."""

import pytest

from harness.guest import drivers
from support import consumer


@pytest.mark.networks("side_by_side")
@pytest.mark.roce
def test_kernel_verbs(pair, guest, port):
    for crc in (1, 0):
        drivers.set_parameters(guest, crc=crc)
        consumer.run(pair, port)

    # Of the 12 pages that are sent and the 11 that are written, every other one is slab memory.
    counters = pair.client.counters()
    assert counters["tx_zerocopy_bytes"] >= 2 * (6 + 5) * 4096
    assert counters["tx_copied_bytes"] >= 2 * (6 + 6) * 4096
