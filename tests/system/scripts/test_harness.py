# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The checks that every other test relies on must notice what they are there for."""

import os
import re
import shutil

import pytest

from harness import build, host
from harness.checks import passed
from harness.cli import HarnessError
from harness.guest import kernel_log, leaks, qemu
from harness.guest.guest import Guest
from harness.guest.process import CommandFailed

OOPS = "[ 4.1] Oops: int3: 0000 [#1] PREEMPT SMP\n[ 4.1] Code: 41 54 {} <1f> 44 00 00\n"


@pytest.mark.parametrize("line", [
    "WARNING: CPU: 1 PID: 7 at mm/slab_common.c:523 kmem_cache_destroy+0xe4/0x130",
    "BUG zwarp_qp (Tainted: G OE): Objects remaining in zwarp_qp on __kmem_cache_shutdown()",
    "WARNING: possible circular locking dependency detected",
    "BUG: KASAN: slab-use-after-free in zwk_progress+0x4c/0x90 [zwarp]",
    "INFO: task rmmod:301 blocked for more than 60 seconds.",
    "rcu: INFO: rcu_preempt self-detected stall on CPU",
])
def test_kernel_trouble_is_found(line):
    clean = "[ 1.0] zwarp: loading out-of-tree module taints kernel.\n"

    assert kernel_log.trouble(clean) == ""
    assert kernel_log.trouble(f"{clean}[ 2.0] {line}\nmore\n") == f"[ 2.0] {line}\nmore\n"


def test_only_a_vanished_breakpoint_is_blamed_on_the_emulator():
    assert kernel_log.is_patching_race(OOPS.format("0f"))
    assert not kernel_log.is_patching_race(OOPS.format("cc"))
    assert not kernel_log.is_patching_race("[ 3.0] WARNING: CPU: 0\n" + OOPS.format("0f"))


def test_the_cache_is_filled_anew_when_its_recipe_changes(tmp_path):
    def fill(folder):
        (folder / recipe).touch()
        fillings.append(recipe)

    fillings = []
    for recipe in ("old", "old", "new"):
        folder = host.cached(tmp_path / "cache", fill, recipe)

    assert fillings == ["old", "new"]
    assert [path.name for path in folder.glob("[!.]*")] == ["new"]


def test_a_check_is_repeated_until_it_passes_and_when_its_input_changes(tmp_path):
    def check():
        runs.append(header.read_text())
        if runs[-1] == "bad":
            raise HarnessError("a finding")
        return [header]

    def write(text, when):
        header.write_text(text)
        os.utime(header, (when, when))

    runs, header = [], tmp_path / "header.h"
    for when, (text, flags) in enumerate([("a", 1), ("a", 1), ("a", 2), ("b", 2)]):
        write(text, when)
        passed.once(flags, check, tmp_path)
    write("bad", 9)
    for _ in range(2):
        with pytest.raises(HarnessError):
            passed.once(2, check, tmp_path)

    assert runs == ["a", "a", "b", "bad", "bad"]


@pytest.mark.lean
@pytest.mark.instrumented
def test_lockdep_and_kasan_report(kernel, tmp_path):
    """The guest is its own, since neither reports twice."""
    folder = shutil.copytree(host.REPO / "tests/faulty", tmp_path / "faulty")
    build.make("-C", kernel.headers, f"M={folder}", "modules", lock=folder)

    with Guest(qemu.Machine(kernel)) as guest:
        guest.check_kernel()
        guest.run(["insmod", shutil.copy(folder / "faulty.ko", guest.shared)])
        with pytest.raises(HarnessError, match="(?s)circular locking dependency.*"
                                               "KASAN: slab-use-after-free in faulty_init"):
            guest.check_kernel()


@pytest.mark.lean
@pytest.mark.every_kernel
def test_guest_has_two_cpus_and_a_checked_heap(pair, guest):
    assert guest.run(["nproc"]).stdout == "2\n"
    if guest.kernel.instrumented:
        assert "KernelAddressSanitizer initialized" in guest.run(["dmesg"]).stdout
        assert re.search(r"debug_locks: +1", guest.read("/proc/lockdep_stats"))
        assert b"__asan_" in (host.BUILD / "kmod" / guest.kernel.release / "zwarp.ko").read_bytes()
    else:
        assert guest.read("/sys/kernel/slab/kmalloc-64/poison") == "1\n"


@pytest.mark.lean
@pytest.mark.every_kernel
def test_warnings_reach_the_console(guest):
    guest.write("/dev/kmsg", "<4>a line at the level of a warning\n")

    # New kernels leave the printing to a thread, except in a WARN() or a crash.
    guest.until("warning", lambda: "a line at the level of a warning" in guest.console())


def test_a_hang_is_an_error(guest):
    with pytest.raises(CommandFailed, match="not finished after 0.5 s"):
        guest.run(["sleep", 100], timeout=0.5)


def test_live_objects_are_counted(pair, guest, port):
    before = leaks.holdings(guest)
    assert leaks.rdma_objects(guest) == ""

    rping = ["rping", "-a", pair.server.ipv4, "-p", port]
    pair.server.wait_for_listener(port, pair.server.spawn([*rping, "-s"]))
    pair.client.spawn([*rping, "-c", "-v"]).expect("ping data")

    assert "qp 1" in leaks.rdma_objects(guest)
    for name, count in leaks.holdings(guest).items():
        assert count > before[name], name
