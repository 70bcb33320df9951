# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Sanitizers and valgrind find a program's own faults on the user-level engine, and no others."""

import re

import pytest

from harness import build
from support import stock

pytestmark = [pytest.mark.kernels(), pytest.mark.user_level("loopback")]

PROGRAM = "build/tests/userspace/checked_program"
HABITS = ["from-a-thread", "completions", "one-sided", "shared-qp", "datagrams", "connections",
          "leave-open"]
VALGRIND = ["valgrind", "--quiet", "--leak-check=full", "--error-exitcode=1"]
THREADS = ["g++-thread", "clang++-thread"]
ADDRESSES = ["g++-address", "clang++-address"]


def run(guest, tool, *habits):
    if tool == "valgrind":
        return guest.run([*VALGRIND, PROGRAM, *habits], check=False)
    build.make(f"{PROGRAM}-{tool}")
    # The sanitizers are older than the address randomisation of some kernels.
    return guest.run(["setarch", "--addr-no-randomize", f"{PROGRAM}-{tool}", *habits],
                     env={"TSAN_OPTIONS": "atexit_sleep_ms=0"}, check=False)


def check_clean(guest, tool, *habits):
    done = run(guest, tool, *habits)
    # A forked child's leak check remarks on the threads that stayed with its parent.
    said = re.sub(r"==\d+==Running thread \d+ was not suspended.*\n", "", done.stderr)
    assert (said, done.status) == ("", 0)
    assert done.stdout == "".join(f"{habit} done\n" for habit in habits)


@pytest.mark.parametrize("tool, crc", [
    pytest.param(tool, crc, marks=[] if (tool, crc) == (THREADS[0], 1) else pytest.mark.long)
    for tool in (*THREADS, *ADDRESSES, "valgrind") for crc in (1, 0)])
def test_correct_program_is_clean(guest, tool, crc):
    guest.set_parameter("crc", crc)
    check_clean(guest, tool, *HABITS)


@pytest.mark.long
def test_unmapping_a_region_under_valgrind(guest):
    check_clean(guest, "valgrind", "unmap-first")


@pytest.mark.long
@pytest.mark.parametrize("tool, fault, complaint", [
    *((tool, "race", "WARNING: ThreadSanitizer: data race") for tool in THREADS),
    *((tool, "leak", "Direct leak of 40 byte(s)") for tool in ADDRESSES),
    ("valgrind", "leak", "40 bytes in 8 blocks are definitely lost"),
    ("valgrind", "uninitialised", "depends on uninitialised value")])
def test_fault_is_still_found(guest, tool, fault, complaint):
    done = run(guest, tool, fault)
    assert done.status != 0 and done.stderr.count(complaint) == 1


@pytest.mark.long
@pytest.mark.parametrize("kind", ["rc", "srq", "ud"])
def test_stock_program_under_valgrind(pair, port, kind):
    """Between two processes. The program's own leaks are not at issue."""
    common = [*VALGRIND, "--show-leak-kinds=possible", "--errors-for-leak-kinds=possible",
              f"ibv_{kind}_pingpong", "-c", "-g", 0, "-s", 1000, "-n", 50, "-p", port]
    with stock.placing([pair.server], 50 * 1000):
        sides = pair.converse(common, [*common, pair.server.ipv4], port)
    for side in sides:
        assert "100000 bytes in" in side.stdout and "invalid data" not in side.stdout
        assert side.stderr == ""
