# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""For tests that make the kernel print a stack trace that is no sign of a fault."""

import contextlib
import re
import uuid

from harness.guest import kernel_log

_PRINTK = "/proc/sys/kernel/printk"
_ERRORS_ONLY = 4


@contextlib.contextmanager
def allowed(guest, heading):
    """Allow the trace that follows a matching line. Any other report still fails the test."""
    mark = str(uuid.uuid4())
    levels = guest.read(_PRINTK)
    guest.write("/dev/kmsg", mark + "\n")
    # The harness reads the console, so the log is kept from there and is checked here instead.
    guest.write(_PRINTK, _ERRORS_ONLY)
    try:
        yield
    finally:
        guest.write(_PRINTK, levels)
        _, found, log = guest.run(["dmesg"]).stdout.partition(mark)
        rest = re.sub(rf"((?:{heading}).*\n(?:.*\n){{0,4}}?.*)Call Trace:", r"\1", log)
        report = kernel_log.trouble(rest)
        assert found, "the kernel's log has overflowed"
        assert not report, report[:8000]
