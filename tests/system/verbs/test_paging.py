# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""On-demand paging."""

import re

import pytest

from harness.guest import drivers, network, qemu
from harness.guest.guest import Guest
from support import user_level, verbs

EVERY_OPERATION = ["data/", "requests/", "immediate/", "atomics/", "windows/", "srq/", "uc/", "ud/",
                   "xrc/", "atomic-write/"]


@verbs.both_engines
@pytest.mark.roce
@pytest.mark.delayed
@pytest.mark.every_kernel
def test_regions_follow_the_address_space(pair):
    verbs.run_cases(pair, "paging/")


@verbs.both_engines
@pytest.mark.parametrize("crc, options", [
    pytest.param(1, [], id="rdma_cm"),
    pytest.param(0, ["--by-hand"], id="by_hand", marks=pytest.mark.long_in_guests)])
@pytest.mark.roce
def test_every_operation(pair, crc, options):
    drivers.set_parameters(pair.server.guest, crc=crc)
    verbs.run_cases(pair, *EVERY_OPERATION,
                    options=["--on-demand", "--max-size", 2 * verbs.MIB, *options])
    assert all(node.counters()["page_faults"] > 0 for node in pair)


@verbs.both_engines
@pytest.mark.kernels()
def test_frames_without_crc_are_read_in_large_pieces(pair):
    drivers.set_parameters(pair.server.guest, crc=0)
    verbs.run_cases(pair, "few-pieces")


@verbs.both_engines
def test_between_plain_peers(pair):
    verbs.use_large_plain_frames(pair)
    verbs.run_cases(pair, "data/", options=["--on-demand", "--max-size", verbs.MIB])


@verbs.both_engines
@pytest.mark.roce
@pytest.mark.delayed
@pytest.mark.lean
def test_races(pair, kernel, soak):
    rounds = 1000 if soak else 6 if kernel.instrumented else 20
    verbs.run_cases(pair, "paging-races/", options=["--rounds", rounds])


@pytest.mark.networks("side_by_side")
@pytest.mark.parametrize("engine", ["module", "user_level"])
class TestAsRoot:
    """What the user-level engine cannot be given outside a guest."""

    @staticmethod
    def run_cases(pair, engine, *cases):
        command = pair.verbs_test(*cases)
        if engine == "user_level":
            for node in pair:
                node.run(["rdma", "link", "delete", node.device])
            command = [*user_level.RUN, "--engine", "user", "--", *command]
        verbs.expect_all_passed(pair.server.run(command, timeout=verbs.TIMEOUT))

    def test_swapping(self, pair, guest, engine):
        def pages_read():
            return int(re.search(r"pswpin (\d+)", guest.read("/proc/vmstat"))[1])

        guest.run("modprobe brd rd_nr=1 rd_size=32768 && mkswap /dev/ram0 && swapon /dev/ram0")
        guest.undo.callback(guest.run, "swapoff /dev/ram0 && rmmod brd")
        before = pages_read()
        self.run_cases(pair, engine, "swapping")
        assert pages_read() - before > 100

    @pytest.mark.every_kernel
    def test_userfaultfd(self, pair, engine):
        self.run_cases(pair, engine, "userfaultfd/")

    def test_fuse(self, pair, guest, engine):
        guest.run(["modprobe", "fuse"])
        self.run_cases(pair, engine, "fuse/")


@pytest.mark.parametrize("source", ["userfaultfd", pytest.param("fuse", marks=pytest.mark.long)])
@pytest.mark.roce
def test_removal_during_a_fault(pair, guest, source):
    guest.run(["modprobe", "fuse"])
    process = verbs.start_until_ready(pair, f"{source}-removal")
    for node in pair:
        node.run(["rdma", "link", "delete", node.device])
    process.close_input()
    process.wait().expect(r"\[intact\]")


@pytest.mark.long
@pytest.mark.uninstrumented
def test_region_larger_than_memory(kernel, test_programs):
    with Guest(qemu.Machine(kernel, memory_mib=1024)) as guest:
        pair = network.namespaces(guest)
        guest.run(["modprobe", drivers.PREREQUISITE])
        drivers.insert(guest, "zwarp")
        for node in pair:
            drivers.attach(node, "zwarp")
        verbs.run_cases(pair, "paging/sparse")
        guest.check_kernel()
