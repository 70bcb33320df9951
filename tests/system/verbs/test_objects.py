# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One process can have as many objects as the device says."""

import pytest

from support import verbs

pytestmark = [verbs.both_engines, pytest.mark.roce]


def test_qps_outnumber_mappings_and_descriptors(pair):
    verbs.run_cases(pair, "objects/mappings", "objects/descriptors")


@pytest.mark.long
@pytest.mark.uninstrumented  # KASAN leaves too little memory
def test_every_limit_is_reached_at_once(pair):
    verbs.run_cases(pair, "objects/most")
