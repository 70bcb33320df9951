# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Reading a guest's console for signs of trouble."""

import re

_TROUBLE = re.compile(
    r"WARNING:|\bBUG\b|Oops|int3: |Call Trace:|Kernel panic|general protection fault|UBSAN:"
    r"|blocked for more than|detected (expedited )?stalls?|unregister_netdevice: waiting"
    r"|Out of memory|refcount_t:|ODEBUG:|INFO: (trying to register|possible)")


def trouble(log: str) -> str:
    """Return the log from its first warning or crash, or nothing if it is clean."""
    found = _TROUBLE.search(log)
    return log[log.rfind("\n", 0, found.start()) + 1:] if found else ""


def is_patching_race(log: str) -> bool:
    """Is the first trouble QEMU's fault and not the kernel's?

    The kernel patches live code by way of a breakpoint. QEMU can run a stale translation of
    that breakpoint after it has gone from memory, and the kernel then dies of an int3 that is
    not there. In a real one, the dump shows 0xcc just before the instruction pointer.
    """
    report = trouble(log)
    code = re.search(r"Code: .*?(\w\w) <\w\w>", report)
    return "int3: " in report.partition("\n")[0] and code is not None and code[1] != "cc"
