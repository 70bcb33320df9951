# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The linters. Each raises HarnessError with its findings."""

import os
import re
import shlex
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Sequence

from .. import build, host
from ..cli import HarnessError
from ..fetch import kernel_source, kernels
from . import passed
from .layers import layers

# Debian 12's default release also walks the system's headers, which takes half as long again.
CLANG_TIDY = "clang-tidy-22"
_KERNEL_FOLDERS = ("kmod", "core", "uapi", "tests/consumer", "tests/faulty", "tests/stall")


def _sources(*suffixes: str) -> list[Path]:
    """Return files relative to the checkout, which may have come without git."""
    found = []
    for folder, children, names in os.walk(host.REPO):
        children[:] = [name for name in children if name not in ("build", ".git")]
        found += [Path(folder, name).relative_to(host.REPO) for name in names]
    return sorted(path for path in found if path.suffix in suffixes)


def _is_kernel_code(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _KERNEL_FOLDERS)


def _check_all(check: Callable[[Path], None], paths: Sequence[Path]) -> None:
    def findings(path: Path) -> str:
        try:
            check(path)
        except HarnessError as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(host.CPUS) as pool:
        report = "".join(pool.map(findings, paths))
    if report:
        raise HarnessError(report)


def _run(command: Sequence[host.Argument]) -> None:
    """Raise what the command says, without its long line of arguments."""
    try:
        host.output(command, cwd=host.REPO)
    except HarnessError as error:
        raise HarnessError(str(error).partition("\n")[2] or str(error)) from None


def spdx() -> None:
    paths = _sources(".c", ".h", ".hpp", ".cpp", ".py", ".sh", ".mk", ".awk")
    tag = "SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause"
    bare = [path for path in paths if tag not in (host.REPO / path).read_text()[:200]]
    if bare:
        raise HarnessError("".join(f"{path}: no line with {tag}\n" for path in bare))


def flake8() -> None:
    _run([sys.executable, "-m", "flake8", *_sources(".py")])


def mypy() -> None:
    paths = [path for path in _sources(".py") if path.parts[0] != "tests"]
    _run([sys.executable, "-m", "mypy", *paths])


def shellcheck() -> None:
    commands = [path for path in _sources("") if path.parts[0] in ("scripts", ".ci")]
    _run(["shellcheck", "-x", *commands, *_sources(".sh")])


def clang_format() -> None:
    paths = [path for path in _sources(".cpp", ".h", ".hpp") if not _is_kernel_code(path)]
    _run(["clang-format", "--dry-run", "--Werror", *paths])


def checkpatch() -> None:
    script = kernel_source.checkpatch(kernels.get(kernel_source.SERIES))

    def check(path: Path) -> None:
        def run() -> list[Path]:
            _run(command)
            return [path, *script.parent.iterdir()]

        command: list[host.Argument] = ["perl", script, "--no-tree", "--terse", "--show-types",
                                        "--file", path]
        passed.once(command, run)

    _check_all(check, [path for path in _sources(".c", ".h") if _is_kernel_code(path)])


def sparse() -> None:
    """Build the modules for each kernel with W=1 and sparse. The guests then load these."""
    sources = [path for path in _sources(".c", ".h", "") if _is_kernel_code(path)]
    sources += [Path("Makefile"), Path(__file__).relative_to(host.REPO)]

    def run() -> list[Path]:
        # sparse's exit status would count its remarks on the kernel's own headers too.
        log = build.make("-B", "module", "consumer", *settings)
        ours = re.findall(rf"(?m)^(?:{re.escape(str(host.BUILD))}/\w+/[^/]+/|WARNING: )(.*)", log)
        if ours:
            raise HarnessError(f"On Linux {series}:\n" + "\n".join(dict.fromkeys(ours)))
        return sources

    for series in kernels.SERIES:
        settings = build.for_kernel(kernels.get(series), "C=2")
        passed.once((settings, sources), run, host.BUILD / "passed")


def clang_tidy() -> None:
    """Check each file with the include paths and macros that make gives its compiler."""
    recipes = build.make_checks("-nB", "provider", "user", "test-programs", "unit-tests",
                                "fuzzers")
    flags = {}
    for line in recipes.replace("\\\n", " ").splitlines():
        words = shlex.split(line) if "-std=c++" in line else []
        for word in words:
            flags[Path(word)] = [flag for flag in words if flag.startswith(("-I", "-D", "-std="))]
    unbuilt = [str(path) for path in _sources(".cpp") if path not in flags]
    if unbuilt:
        raise HarnessError(f"no rule builds {', '.join(unbuilt)}")
    version = host.output([CLANG_TIDY, "--version"])

    def check(path: Path) -> None:
        def run() -> list[Path]:
            with tempfile.NamedTemporaryFile("r") as rule:
                _run([*command, f"-Wp,-MD,{rule.name}"])
                read = shlex.split(Path(rule.name).read_text().replace("\\\n", " "))[1:]
            return [Path(name.removeprefix(f"{host.REPO}/")) for name in read]

        command = [CLANG_TIDY, "--quiet", str(path), "--", *flags[path]]
        passed.once((version, command, settings), run)

    settings = [(path, passed.digest(path)) for path in _sources("") if path.name == ".clang-tidy"]
    _check_all(check, _sources(".cpp"))


# The quick ones first.
ALL: dict[str, Callable[[], None]] = {
    linter.__name__.replace("_", "-"): linter
    for linter in (spdx, layers, flake8, shellcheck, clang_format, mypy, checkpatch, sparse,
                   clang_tidy)}
