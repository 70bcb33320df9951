# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs the libFuzzer targets in tests/fuzz."""

import re
import subprocess
from pathlib import Path

from .. import build, host
from ..cli import HarnessError

_FOLDER = host.BUILD / "fuzz"
_LONG_SECONDS = 20 * 60
# A few seconds each.
_BRIEF_RUNS = {"receive": 6000, "pair": 3000, "datagram": 6000, "startup": 40000}
NAMES = tuple(_BRIEF_RUNS)
_OPTIONS = ("-max_len=1024", "-len_control=0", "-timeout=60")


def run(name: str, long: bool) -> None:
    _build()
    program = host.BUILD / "tests/fuzz" / f"{name}_fuzzer"
    log = _FOLDER / f"{name}.log"
    if long:
        corpus = _FOLDER / f"{name}-corpus"
        corpus.mkdir(exist_ok=True)
        extent = [f"-max_total_time={_LONG_SECONDS}", str(corpus)]
    else:
        extent = ["-seed=1", f"-runs={_BRIEF_RUNS[name]}"]
    with log.open("w") as output:
        status = subprocess.run([str(program), *_OPTIONS, f"-artifact_prefix={_FOLDER}/{name}-",
                                 *extent], stdout=output, stderr=output).returncode
    if status:
        raise HarnessError(f"{name}: {_failure(program, log)}")
    print(f"{name}: {_summary(log)}", flush=True)


def _summary(log: Path) -> str:
    text = log.read_text(errors="replace")
    edges = re.findall(r" cov: (\d+)", text)[-1]
    runs, seconds = re.findall(r"Done (\d+) runs in (\d+) second", text)[-1]
    return f"{runs} runs in {seconds} s reached {edges} edges of the core"


def _failure(program: Path, log: Path) -> str:
    lines = [line for line in log.read_text(errors="replace").splitlines()
             if not re.match(r"#\d+\t", line)]
    return "\n".join(["failed", *lines[-80:], f"To repeat it, pass that file to {program}"])


def _build() -> None:
    built = {Path(word).name for word in build.make_checks("fuzzers").splitlines()[-1].split()}
    if built != {f"{name}_fuzzer" for name in _BRIEF_RUNS}:
        raise HarnessError(f"tests/fuzz and {__file__} name different targets")
    _FOLDER.mkdir(exist_ok=True)
