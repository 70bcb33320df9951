# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/test: linters, unit tests, fuzzers and guest tests, with one verdict."""

import argparse
import functools
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Callable, Optional, Sequence

from .. import build, host
from ..cli import HarnessError, progress, run_main, split_at_dashes
from ..fetch import debug_kernel, kernels, packages
from . import coverage, fuzz, lint

_DEFAULT_PARTS = ("lint", "unit", "fuzz", "system")
_FUZZERS = {f"fuzz-{name}": name for name in fuzz.NAMES}
_GROUPS = {"lint": list(lint.ALL), "unit": ["unit"], "fuzz": list(_FUZZERS),
           "coverage": ["coverage"],
           # They start in this order. The lean kernel may have to be built meanwhile.
           "system": ["native", *reversed(kernels.SERIES), debug_kernel.LEAN, "alone"]}
_NEEDS: dict[str, packages.Needs] = {
    "lint": {"flake8": "flake8", "mypy": "mypy", "shellcheck": "shellcheck", "perl": "perl",
             "sparse": "sparse", "clang-format": "clang-format", lint.CLANG_TIDY: lint.CLANG_TIDY,
             "libgtest-dev": "/usr/include/gtest/gtest.h", **packages.LIBRARIES},
    "unit": {"libgtest-dev": "/usr/include/gtest/gtest.h"},
    "fuzz": {"clang": "clang++", "libclang-rt-dev": "", "llvm": "llvm-symbolizer",
             "libgtest-dev": "/usr/include/gtest/gtest.h"},
    "coverage": {"libgtest-dev": "/usr/include/gtest/gtest.h"},
    "system": {"python3-pytest": "pytest", "tshark": "tshark", "tcpdump": "tcpdump",
               "man-db": "lexgrog", "groff-base": "groff", "valgrind": "valgrind",
               "clang": "clang++", "libclang-rt-dev": "", **debug_kernel.NEEDS,
               **packages.BENCH, **packages.LIBRARIES, **packages.PROGRAMS,
               **packages.STORAGE_LIBRARIES, **packages.SOCKET_PROGRAMS},
}
_UNIT_TEST_SECONDS = 1500
_LOGS = host.BUILD / "logs"
_CHILDREN: list["subprocess.Popen[bytes]"] = []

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
                        help="; ".join(f"{group} (or {', '.join(members)})" if members[1:]
                                       else group for group, members in _GROUPS.items()))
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
        if part not in _GROUPS and not any(part in members for members in _GROUPS.values()):
            parser.error(f"no part is called {part}; see --help")
    for_guests = for_pytest or options.debug_kernel or options.matrix or options.soak
    options.parts = options.parts or (["system"] if for_guests else list(_DEFAULT_PARTS))
    if for_guests and not {"system", *_GROUPS["system"]} & set(options.parts):
        parser.error("pytest arguments, --debug-kernel, --matrix and --soak need the part called "
                     "system, or a part of that")
    options.one_pytest = for_guests or options.kernel
    options.for_pytest = for_pytest
    return options


def _call(argv: Sequence[str], timeout: Optional[float] = None, log: Optional[Path] = None) -> None:
    """With a log, the output is shown only at the end, so that it mixes with no other."""
    with ExitStack() as stack:
        output = stack.enter_context(log.open("w")) if log else None
        child = stack.enter_context(
            subprocess.Popen(argv, cwd=host.REPO, stdout=output, stderr=output))
        _CHILDREN.append(child)
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            child.kill()
            raise HarnessError(f"{argv[0]} did not finish in {timeout} s") from None
    if log:
        print(log.read_text(errors="replace"), flush=True)
    if status:
        raise HarnessError(f"{argv[0]} ended with status {status}")


def _unit() -> None:
    programs = build.make_checks("unit-tests").splitlines()[-1].split()
    if not programs:
        raise HarnessError("there are no unit tests")
    for program in programs:
        _call([program, "--gtest_brief=1"], _UNIT_TEST_SECONDS)


def _prepare_lean() -> None:
    build.make_checks("module", *build.for_kernel(debug_kernel.get(debug_kernel.LEAN)))


def _pytest(options: argparse.Namespace, parts: Sequence[str], log: Optional[Path] = None) -> None:
    chosen = [options.kernel] if options.kernel else kernels.ALL if options.matrix else []
    named_files = any(os.path.exists(host.REPO / word.partition("::")[0]) and "/" in word
                      for word in options.for_pytest)
    _call([sys.executable, "-m", "pytest", "-c", "tests/system/pytest.ini", "--durations=5",
           *(f"--kernel={series}" for series in chosen), *(f"--part={part}" for part in parts),
           *(f"--{flag}" for flag in ("long", "matrix", "soak", "debug-kernel")
             if getattr(options, flag.replace("-", "_"))),
           *([] if named_files else ["tests/system"]), *options.for_pytest], log=log)


def _run(name: str, step: Callable[[], None]) -> Verdict:
    progress(f"Running {name}")
    start, passed = time.monotonic(), True
    try:
        step()
    except HarnessError as error:
        print(error, flush=True)
        passed = False
    return name, passed, time.monotonic() - start


def _yield_to_guests() -> None:
    """Use only the CPU time that they leave. The policy is this thread's, and its children's."""
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _run_all(options: argparse.Namespace, checks: Steps, system: Sequence[str]) -> list[Verdict]:
    """Run the parts of the system tests two at a time, and the checks in the time that they leave.

    More than two guests at once cause false time-outs on two cores, and starve a benchmark, so
    the part with those tests runs last.
    """
    def run_part(part: str) -> None:
        if part == debug_kernel.LEAN:
            lean.result()
        _pytest(options, [part], _LOGS / f"{part}.log")

    def start(pool: ThreadPoolExecutor, steps: Steps) -> list["Future[Verdict]"]:
        return [pool.submit(_run, name, step) for name, step in steps.items()]

    def taken(*names: str) -> Steps:
        return {name: checks.pop(name) for name in names if name in checks}

    parts: Steps = {part: functools.partial(run_part, part) for part in system}
    if options.one_pytest and system:
        named = [] if "system" in options.parts else system
        parts = {"system": lambda: _pytest(options, named)}
    last = {name: parts.pop(name) for name in ["alone"] if name in parts}
    # A long fuzzer goes by the clock, and so needs a CPU of its own.
    fuzzers = taken(*_FUZZERS) if options.long else {}

    _LOGS.mkdir(parents=True, exist_ok=True)
    lanes = ThreadPoolExecutor(2)
    spare = ThreadPoolExecutor(1, initializer=_yield_to_guests if system else None)
    try:
        if debug_kernel.LEAN in parts:
            lean = spare.submit(_prepare_lean)
        # sparse builds the modules that the guests load.
        early = start(lanes, {**(taken("sparse") if system else {}), **parts})
        others = start(lanes, fuzzers) + start(spare, checks)
        wait(early)
        return [each.result() for each in [*others, *early, *start(lanes, last)]]
    finally:
        for pool in (lanes, spare):
            pool.shutdown(wait=False, cancel_futures=True)
        for child in _CHILDREN:
            child.send_signal(signal.SIGINT)


def main() -> int:
    options = _parse(sys.argv[1:])
    steps: Steps = {**lint.ALL, "unit": _unit, "coverage": coverage.check,
                    **{part: functools.partial(fuzz.run, name, options.long)
                       for part, name in _FUZZERS.items()}}
    needs = {**packages.GUEST, "ccache": ""}
    chosen = []
    for group, members in _GROUPS.items():
        for part in members:
            if {group, part} & set(options.parts):
                chosen.append(part)
                needs.update(_NEEDS[group])
    packages.require(needs)

    verdicts = _run_all(options, {part: steps[part] for part in chosen if part in steps},
                        [part for part in chosen if part not in steps])
    passed = all(good for _, good, _ in verdicts)
    print("", *(f"{name:15}{'ok' if good else 'FAILED':8}{seconds:5.0f} s"
                for name, good, seconds in verdicts), "PASSED" if passed else "FAILED", sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    run_main("scripts/test", main)
