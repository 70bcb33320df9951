# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs the cases of the module in tests/consumer."""

import re
import shutil

from harness import build, host


def run(pair, port, wrapper=()):
    guest = pair.server.guest
    build.make("consumer", *build.for_kernel(guest.kernel))
    built = host.BUILD / "consumer" / guest.kernel.release / "consumer.ko"
    loading = guest.run([*wrapper, "insmod", shutil.copy(built, guest.shared),
                         f"client={pair.client.ipv4}", f"server={pair.server.ipv4}",
                         f"port={port}"], check=False)
    said = re.findall(r"consumer: (.*)", guest.run(["dmesg"]).stdout)
    assert loading.status == 0, said
    assert re.fullmatch(r"0 of [1-9]\d* cases failed", said[-1])
    guest.run(["rmmod", "consumer"])
