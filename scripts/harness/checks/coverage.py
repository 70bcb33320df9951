# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The share of the core's lines that its unit tests run."""

import json
from collections import defaultdict

from .. import build, host
from ..cli import HarnessError

_FLOOR_PERCENT = 90


def _measure() -> dict[str, dict[int, bool]]:
    """Return, by file and line number, whether the line has run."""
    program = host.REPO / build.make_checks("coverage-test").splitlines()[-1]
    for stale in program.parent.glob("*.gcda"):
        stale.unlink()
    host.output([program, "--gtest_brief=1"], cwd=host.REPO)
    reports = host.output(["gcov", "--json-format", "--stdout", *program.parent.glob("*.gcno")],
                          cwd=host.REPO)
    ran: dict[str, dict[int, bool]] = defaultdict(lambda: defaultdict(bool))
    for report in reports.splitlines():
        for source in json.loads(report)["files"]:
            for line in source["lines"]:
                ran[source["file"]][line["line_number"]] |= line["count"] > 0
    return ran


def check() -> None:
    hits = total = 0
    for name, lines in sorted(_measure().items()):
        missed = sorted(number for number, ran in lines.items() if not ran)
        hits += len(lines) - len(missed)
        total += len(lines)
        note = f"  not run: {' '.join(map(str, missed))}" if missed else ""
        print(f"{name:20}{len(lines) - len(missed):5} of {len(lines):4}{note}")
    print(f"{'core':20}{hits:5} of {total:4}  {100 * hits / total:.1f}%", flush=True)
    if 100 * hits < _FLOOR_PERCENT * total:
        raise HarnessError(f"the core's line coverage is under {_FLOOR_PERCENT}%")
