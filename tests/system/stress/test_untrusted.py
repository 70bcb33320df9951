# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A process that misbehaves or dies harms only itself."""

import contextlib

import pytest

from harness.guest import drivers
from support import stock, traces, verbs

CGROUPS = "/sys/fs/cgroup"


@contextlib.contextmanager
def bystander(pair, port):
    """Keep another process's verified traffic on the same devices."""
    process = verbs.start_cases(pair, "bystander", options=["--port", port], stdin="pipe")
    process.expect(r"\[ready\]", verbs.TIMEOUT)
    yield
    assert process.status is None, process
    process.close_input()
    verbs.expect_all_passed(process.wait(verbs.TIMEOUT))
    assert int(process.expect(r"(\d+) rounds")[1]) > 3


@pytest.mark.lean
@pytest.mark.parametrize("crc", [0, stock.long(1)], ids=["no_crc", "crc"])
@pytest.mark.roce
def test_garbage_in_the_rings(pair, port, soak, crc):
    drivers.set_parameters(pair.server.guest, crc=crc)
    with bystander(pair, port):
        verbs.run_cases(pair, "garbage", "overflow", "fresh/",
                        options=["--rounds", 240 if soak else 12])


@stock.either_crc(without=[pytest.mark.lean, stock.long_in_guests])
@pytest.mark.roce
def test_teardown_races_traffic(pair, soak, crc):
    drivers.set_parameters(pair.server.guest, crc=crc)
    verbs.run_cases(pair, "races/", options=["--rounds", 60 if soak else 4])
    for node in pair:
        assert node.counters()["tx_zerocopy_bytes"] > 0


@pytest.mark.long
@pytest.mark.roce
def test_listing_races_teardown(pair):
    """ib_core queries a QP for the listing even while it is being destroyed."""
    lister = pair.server.spawn(["sh", "-ec", "while :; do yes resource show qp | head -50 | "
                                "rdma -b - | tail -n 2; done"])
    verbs.run_cases(pair, "races/destroy-qp", options=["--rounds", 30])
    lister.expect("lqpn")
    assert lister.status is None


@pytest.mark.roce
def test_memory_is_charged_to_the_cgroup(pair, port):
    guest = pair.server.guest
    guest.run(f"mountpoint -q {CGROUPS} || mount -t cgroup2 none {CGROUPS}")
    guest.write(f"{CGROUPS}/cgroup.subtree_control", "+memory")
    for node in pair:
        # Enough to stand out from the error in a cgroup's figures.
        node.sysctl("net.ipv4.tcp_wmem", "4096 4194304 4194304")
    verbs.run_cases(pair, "cgroup/charges")
    with bystander(pair, port), traces.allowed(guest, "verbs-test invoked oom-killer"):
        verbs.run_cases(pair, "cgroup/limit")
