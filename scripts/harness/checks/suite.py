# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/test: linters, unit tests, fuzzers and guest tests, with one verdict."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Callable, Optional, Sequence

from .. import build, host
from ..cli import HarnessError, progress, run_main, split_at_dashes
from ..fetch import debug_kernel, kernel_source, kernels, packages
from ..guest import drivers
from . import coverage, fuzz, lint

_DEFAULT_PARTS = ("lint", "unit", "fuzz", "system")
_PARTS = (*_DEFAULT_PARTS, "coverage")
_NEEDS: dict[str, packages.Needs] = {
    "lint": {"flake8": "flake8", "mypy": "mypy", "shellcheck": "shellcheck", "perl": "perl",
             "sparse": "sparse", "clang-format": "clang-format", lint.CLANG_TIDY: lint.CLANG_TIDY,
             "libgtest-dev": "/usr/include/gtest/gtest.h", **packages.LIBRARIES},
    "unit": {"libgtest-dev": "/usr/include/gtest/gtest.h"},
    "fuzz": {"clang": "clang++", "libclang-rt-dev": "", "llvm": "llvm-symbolizer",
             "libgtest-dev": "/usr/include/gtest/gtest.h"},
    "coverage": {"libgtest-dev": "/usr/include/gtest/gtest.h"},
    "system": {"python3-pytest": "pytest", "tshark": "tshark", "tcpdump": "tcpdump",
               "man-db": "lexgrog", "groff-base": "groff",
               **packages.BENCH, **packages.LIBRARIES, **packages.PROGRAMS,
               **packages.STORAGE_LIBRARIES, **packages.SOCKET_PROGRAMS},
}
_UNIT_TEST_SECONDS = 1500

Steps = dict[str, Callable[[], None]]
Verdict = tuple[str, bool, float]


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/test", usage="%(prog)s [options] [PART...] [-- PYTEST_ARGUMENT...]",
        description="Install what is missing, then run the linters, the unit tests, the fuzzers, "
        "and the system tests in guests on each kernel.",
        epilog="With pytest arguments, --debug-kernel, --matrix or --soak, and no PART, only the "
        "system tests run. The part called coverage runs only when it is named.")
    parser.add_argument("parts", metavar="PART", nargs="*",
                        help=f"{', '.join(_PARTS)}, or one linter: {', '.join(lint.ALL)}")
    kernel = parser.add_mutually_exclusive_group()
    kernel.add_argument("--kernel", choices=kernels.ALL, help="boot only this kernel")
    kernel.add_argument("--debug-kernel", action="store_true",
                        help="build, once, a kernel with KASAN, UBSAN, lockdep, kmemleak and "
                        "fault injection, and boot that")
    parser.add_argument("--matrix", action="store_true",
                        help=f"as root: add Linux {kernels.NEWEST}, arm64, other releases of "
                        "rdma-core, and the Debian packages in clean systems")
    parser.add_argument("--soak", action="store_true",
                        help="run only the endurance tests, at their full length")
    parser.add_argument("--long", action="store_true",
                        help="include the long system tests, and run each fuzzer for 20 minutes")
    own, for_pytest = split_at_dashes(words)
    options = parser.parse_intermixed_args(own)
    for part in options.parts:
        if part not in (*_PARTS, *lint.ALL):
            parser.error(f"no part is called {part}; see --help")
    for_guests = for_pytest or options.debug_kernel or options.matrix or options.soak
    options.parts = options.parts or (["system"] if for_guests else list(_DEFAULT_PARTS))
    if for_guests and "system" not in options.parts:
        parser.error("pytest arguments, --debug-kernel, --matrix and --soak need the part called "
                     "system")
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
    programs = build.make_checks("unit-tests").splitlines()[-1].split()
    if not programs:
        raise HarnessError("there are no unit tests")
    for program in programs:
        _call([program, "--gtest_brief=1"], _UNIT_TEST_SECONDS)


def _prepare_guests(chosen: Sequence[str], debug: bool) -> None:
    def prepare(series: str) -> None:
        kernel = debug_kernel.get() if debug else kernels.get(series)
        # Left to the linters, fetching its source could keep a guest waiting.
        if series == kernel_source.SERIES:
            drivers.prepare("siw", kernel)
        drivers.prepare("zwarp", kernel)

    # Builds take turns, but one kernel can be fetched and unpacked during another's.
    with ThreadPoolExecutor() as pool:
        list(pool.map(prepare, [debug_kernel.SERIES] if debug else chosen))
    build.make("test-programs")


def _system(options: argparse.Namespace, chosen: Sequence[str]) -> None:
    named_files = any(os.path.exists(host.REPO / word.partition("::")[0]) and "/" in word
                      for word in options.for_pytest)
    _call([sys.executable, "-m", "pytest", "-c", "tests/system/pytest.ini", "--durations=10",
           *(f"--kernel={series}" for series in chosen),
           *(f"--{flag}" for flag in ("long", "matrix", "soak", "debug-kernel")
             if getattr(options, flag.replace("-", "_"))),
           *([] if named_files else ["tests/system"]), *options.for_pytest])


def _run(steps: Steps) -> list[Verdict]:
    verdicts = []
    for name, step in steps.items():
        progress(f"Running {name}")
        start, passed = time.monotonic(), True
        try:
            step()
        except HarnessError as error:
            print(error, flush=True)
            passed = False
        verdicts.append((name, passed, time.monotonic() - start))
    return verdicts


def _run_when_idle(steps: Steps) -> list[Verdict]:
    """Use only the CPU time that the guests leave. The policy is this thread's alone."""
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    return _run(steps)


def main() -> int:
    options = _parse(sys.argv[1:])
    usual = kernels.ALL if options.matrix else kernels.SERIES
    chosen = [options.kernel] if options.kernel else usual
    steps: Steps = {
        name: linter for name, linter in lint.ALL.items()
        if name in options.parts or "lint" in options.parts}
    needs = {**packages.GUEST, **(_NEEDS["lint"] if steps else {})}
    for name, step in (("unit", _unit), ("coverage", coverage.check),
                       ("fuzz", lambda: fuzz.run(options.long)),
                       ("system", lambda: _system(options, chosen))):
        if name in options.parts:
            steps[name] = step
            needs.update(_NEEDS[name])
    packages.require(needs)

    with_guests = {name: steps.pop(name) for name in ["system"] if name in steps}
    if with_guests:
        _prepare_guests(chosen, options.debug_kernel)
        with ThreadPoolExecutor(1) as pool:
            others = pool.submit(_run_when_idle, steps)
            verdicts = _run(with_guests)
        verdicts = others.result() + verdicts
    else:
        verdicts = _run(steps)

    passed = all(good for _, good, _ in verdicts)
    print("", *(f"{name:14}{'ok' if good else 'FAILED':8}{seconds:5.0f} s"
                for name, good, seconds in verdicts), "PASSED" if passed else "FAILED", sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    run_main("scripts/test", main)
