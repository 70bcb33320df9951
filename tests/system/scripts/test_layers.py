# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The check that calls and includes point down must notice one that does not."""

import pytest

from harness.checks import layers
from harness.cli import HarnessError


def findings_with(path, line):
    sources = layers.read_sources()
    sources[path] = sources.get(path, "") + line + "\n"
    return layers.findings(sources)


@pytest.mark.parametrize("path, line, name", [
    ("kmod/tcp/rx.c", "\tzwk_sched_run(qp);", "zwk_sched_run"),
    ("kmod/tcp/conn.h", "\tzwk_qp_lock(qp);", "zwk_qp_lock"),
    ("kmod/sched/progress.c", "\t.advance = zwk_active_end,", "zwk_active_end"),
    ("kmod/sched/progress.c", "\tzwk_ud_transport.advance(qp);", "zwk_ud_transport"),
    ("kmod/net/sock.c", '\tzwk_refuse(ibdev, -EINVAL, "no");', "zwk_refuse"),
    ("kmod/mem/keys.c", "\tzw_host_recv_count(core);", "zw_host_recv_count"),
    ("kmod/qp.h", "\tzwk_sched_run(qp);", "zwk_sched_run"),
    ("kmod/queue/cq.c", '#include "kmod/tcp/conn.h"', "kmod/tcp/conn.h"),
    ("kmod/queue/cq.c", '#include "../tcp/conn.h"', "kmod/tcp/conn.h"),
    ("kmod/tcp/tx.c", "\tqp->core.tx.position = 0;", "core.tx"),
    ("core/qp.c", '#include "kmod/qp.h"', "kmod/qp.h"),
    ("userspace/base/crc.cpp", '#include "provider/qp.h"', "provider/qp.h"),
    ("sockets/settings.h", '#include "core/qp.h"', "core/qp.h"),
])
def test_pointing_up_is_found(path, line, name):
    found, = findings_with(path, line)
    assert found.startswith(f"{path}: ") and name in found


@pytest.mark.parametrize("line", [
    "\tzwk_wake(qp);", "\tzwk_wq_publish(qp, false);", "/* See zwk_sched_run(). */"])
def test_waking_calling_down_and_comments_pass(line):
    assert findings_with("kmod/tcp/rx.c", line) == []


def test_new_folder_needs_a_place():
    with pytest.raises(HarnessError, match="no place in the order"):
        findings_with("kmod/roce/mad.c", "\tzwk_sched_run(qp);")
