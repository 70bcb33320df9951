# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Each allocation in set-up and connect fails in turn. This needs the debug kernel."""

import sys

import pytest

from harness.guest import drivers
from support import traces, verbs

pytestmark = pytest.mark.instrumented

SLAB, PAGES = "/sys/kernel/debug/failslab", "/sys/kernel/debug/fail_page_alloc"
# Where x86-64 puts every module.
ALL_MODULES = (0xffffffffa0000000, 0xffffffffff000000)
PAGE = 4096


def set_both(guest, name, value):
    for folder in (SLAB, PAGES):
        guest.override(f"{folder}/{name}", value)


@pytest.fixture(autouse=True)
def any_allocation_can_fail(guest):
    set_both(guest, "verbose", 0)
    set_both(guest, "ignore-gfp-wait", "N")
    guest.override(f"{PAGES}/ignore-gfp-highmem", "N")
    guest.override(f"{PAGES}/min-order", 0)


def only_beneath(guest, start, end):
    """Spare the allocations that have no code from this range on their stack."""
    set_both(guest, "require-start", hex(start))
    set_both(guest, "require-end", hex(end))


def not_beneath(guest, function):
    """Spare the allocations that have this function of the kernel's on their stack."""
    # A module's symbols are in no order.
    symbols = [line.split() for line in guest.run(["cat", "/proc/kallsyms"]).stdout.splitlines()]
    start, = (int(words[0], 16) for words in symbols if words[2] == function)
    end = min(address for words in symbols if (address := int(words[0], 16)) > start)
    set_both(guest, "reject-start", hex(start))
    set_both(guest, "reject-end", hex(end))


def module_text(guest):
    lines = guest.run(["grep", "-i", r" t .*\[zwarp\]", "/proc/kallsyms"]).stdout.splitlines()
    addresses = [int(line.split()[0], 16) for line in lines]
    return min(addresses), max(addresses) | PAGE - 1


def sweep(shell, *arguments):
    """Fail all that the module or a close callee allocates, and a sample of the rest.

    That is mostly sysfs, in a thousand allocations or more which all end in the same error.
    """
    for depth, thinning in ((8, 0), (32, 1)):
        set_both(shell.guest, "stacktrace-depth", depth)
        process = shell.run([sys.executable, "-I", "-S", "tests/system/support/fail_nth.py",
                             thinning, *arguments], timeout=verbs.TIMEOUT)
        print(process.output)
        process.expect(r" [1-9]\d* refusals$")


def expect_working(pair, link_type="zwarp"):
    for node in pair:
        drivers.attach(node, link_type)
    verbs.run_cases(pair, "connections/responder-speaks-first", "by-hand/either-side-first")


def test_in_the_calling_thread(pair):
    verbs.run_cases(pair, "allocations/thread/")


@pytest.mark.parametrize("step", ["rdma-cm", "by-hand", "talk", "copy"])
def test_in_workers_and_callbacks(pair, guest, step):
    if step == "copy":  # or a second try for a single page would hide each failure
        guest.sysctl("net.core.high_order_alloc_disable", 1)
    if step == "rdma-cm":  # the module passes events on to it, and it drops them without memory
        not_beneath(guest, "ucma_event_handler")
    only_beneath(guest, *module_text(guest))
    verbs.run_cases(pair, f"allocations/module/{step}/")


def test_loading_the_module(bare_pair, guest):
    drivers.load(guest, "zwarp")
    drivers.unload(guest, "zwarp")
    only_beneath(guest, *ALL_MODULES)
    not_beneath(guest, "sysfs_slab_add")  # it loses a name when it fails
    with traces.allowed(guest, r"kmem_cache_create\w*\(zwarp_\w+\) failed"):
        sweep(guest, "load", guest.installed["zwarp"])
    expect_working(bare_pair)


@pytest.mark.roce
def test_adding_a_device(bare_pair, guest, link_type):
    server = bare_pair.server
    drivers.load(guest, "zwarp")
    only_beneath(guest, *module_text(guest))
    sweep(server, "add", "zwarp0", server.netdev, link_type)
    expect_working(bare_pair, link_type)
