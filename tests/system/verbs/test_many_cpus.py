# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the module needs in order to use many CPUs. Two cannot show the gain itself."""

import pytest

from support import verbs


@pytest.mark.lean
def test_each_cq_calls_its_own_pollers(pair):
    verbs.run_cases(pair, "cpus/busy-poll")
