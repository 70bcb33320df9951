# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The kernel's own verbs, as the module in tests/consumer uses them."""

import re
import shutil

import pytest

from harness import build, host
from harness.guest import drivers


@pytest.mark.networks("side_by_side")
@pytest.mark.roce
def test_kernel_verbs(pair, guest, port):
    build.make("consumer", *build.for_kernel(guest.kernel))
    built = host.BUILD / "consumer" / guest.kernel.release / "consumer.ko"
    module = shutil.copy(built, guest.shared)

    for crc in (1, 0):
        drivers.set_parameters(guest, crc=crc)
        loading = guest.run(["insmod", module, f"client={pair.client.ipv4}",
                             f"server={pair.server.ipv4}", f"port={port}"], check=False)
        said = re.findall(r"consumer: (.*)", guest.run(["dmesg"]).stdout)
        assert loading.status == 0, said
        assert re.fullmatch(r"0 of [1-9]\d* cases failed", said[-1])
        guest.run(["rmmod", "consumer"])

    # Of the 12 pages that are sent and the 11 that are written, every other one is slab memory.
    counters = pair.client.counters()
    assert counters["tx_zerocopy_bytes"] >= 2 * (6 + 5) * 4096
    assert counters["tx_copied_bytes"] >= 2 * (6 + 6) * 4096
