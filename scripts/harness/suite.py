# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/test: linters, unit tests and guest tests, with one verdict."""

import argparse
import os
import subprocess
import sys
import time
from typing import Callable, Optional, Sequence

from . import build, drivers, host, kernels, lint, packages
from .cli import HarnessError, progress, run_main, split_at_dashes

_PARTS = ("lint", "unit", "system")
_NEEDS: dict[str, packages.Needs] = {
    "lint": {"flake8": "flake8", "mypy": "mypy", "shellcheck": "shellcheck", "perl": "perl",
             "sparse": "sparse", "clang-format": "clang-format", "clang-tidy": "clang-tidy",
             "libgtest-dev": "/usr/include/gtest/gtest.h", **packages.LIBRARIES},
    "unit": {"libgtest-dev": "/usr/include/gtest/gtest.h"},
    "system": {"python3-pytest": "pytest", "tshark": "tshark", "tcpdump": "tcpdump",
               **packages.BENCH, **packages.LIBRARIES, **packages.PROGRAMS},
}
_UNIT_TEST_SECONDS = 600


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/test", usage="%(prog)s [options] [PART...] [-- PYTEST_ARGUMENT...]",
        description="Install what is missing, then run the linters, the unit tests, and the "
        "system tests in guests on each kernel.",
        epilog="With pytest arguments and no PART, only the system tests run.")
    parser.add_argument("parts", metavar="PART", nargs="*",
                        help=f"{', '.join(_PARTS)}, or one linter: {', '.join(lint.ALL)}")
    parser.add_argument("--kernel", choices=kernels.SERIES, help="boot only this kernel")
    parser.add_argument("--long", action="store_true", help="include the long system tests")
    own, for_pytest = split_at_dashes(words)
    options = parser.parse_intermixed_args(own)
    for part in options.parts:
        if part not in (*_PARTS, *lint.ALL):
            parser.error(f"no part is called {part}; see --help")
    options.parts = options.parts or (["system"] if for_pytest else list(_PARTS))
    if for_pytest and "system" not in options.parts:
        parser.error("pytest arguments need the part called system")
    options.for_pytest = for_pytest
    return options


def _call(argv: Sequence[str], timeout: Optional[float] = None) -> None:
    try:
        status = subprocess.run(argv, cwd=host.REPO, timeout=timeout).returncode
    except subprocess.TimeoutExpired:
        raise HarnessError(f"{argv[0]} did not finish in {timeout} s") from None
    if status:
        raise HarnessError(f"{argv[0]} ended with status {status}")


def _unit() -> None:
    programs = build.make("unit-tests").splitlines()[-1].split()
    if not programs:
        raise HarnessError("there are no unit tests")
    for program in programs:
        _call([program, "--gtest_brief=1"], _UNIT_TEST_SECONDS)


def _system(options: argparse.Namespace) -> None:
    chosen = [options.kernel] if options.kernel else kernels.SERIES
    for series in chosen:
        drivers.prepare("zwarp", kernels.get(series))
    named_files = any(os.path.exists(host.REPO / word.partition("::")[0]) and "/" in word
                      for word in options.for_pytest)
    _call([sys.executable, "-m", "pytest", "-c", "tests/system/pytest.ini", "--durations=10",
           *(f"--kernel={series}" for series in chosen), *(["--long"] if options.long else []),
           *([] if named_files else ["tests/system"]), *options.for_pytest])


def main() -> int:
    options = _parse(sys.argv[1:])
    steps: dict[str, Callable[[], None]] = {
        name: linter for name, linter in lint.ALL.items()
        if name in options.parts or "lint" in options.parts}
    needs = {**packages.GUEST, **(_NEEDS["lint"] if steps else {})}
    for name, step in (("unit", _unit), ("system", lambda: _system(options))):
        if name in options.parts:
            steps[name] = step
            needs.update(_NEEDS[name])
    packages.require(needs)

    verdicts, passed = [], True
    for name, step in steps.items():
        progress(f"Running {name}")
        start, verdict = time.monotonic(), "ok"
        try:
            step()
        except HarnessError as error:
            print(error, flush=True)
            verdict, passed = "FAILED", False
        verdicts.append(f"{name:14}{verdict:8}{time.monotonic() - start:5.0f} s")
    print("", *verdicts, "PASSED" if passed else "FAILED", sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    run_main("scripts/test", main)
