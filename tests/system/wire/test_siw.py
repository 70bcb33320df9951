# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp and the kernel's own software iWARP driver work together."""

import pytest

from harness.guest import drivers
from support import stock, verbs

pytestmark = [pytest.mark.kernels("6.12"), stock.uses_siw]


@stock.either_crc(without=pytest.mark.long)
@pytest.mark.parametrize("role", ["client", "server"], ids=["siw_initiates", "siw_responds"])
def test_verified_traffic(pair, role, crc):
    siw = getattr(pair, role)
    zwarp, = (node for node in pair if node is not siw)
    drivers.attach(siw, "siw")
    drivers.set_parameters(zwarp.guest, crc=crc)
    # Not data/pipeline: siw completes a Send before the Read that was posted ahead of it.
    verbs.run_cases(pair, "data/sizes", "data/gather-and-scatter", "data/large",
                    "connections/private-data", "connections/rejection",
                    options=["--greet", "--max-size", 2 << 20])
    counters = zwarp.counters()
    assert counters["rx_placed_bytes"] > 3 << 20
    assert counters["crc_errors"] == counters["terminates_received"] == 0
