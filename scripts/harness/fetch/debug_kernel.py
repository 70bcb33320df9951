# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A small kernel with KASAN, UBSAN, lockdep, kmemleak and fault injection, built once."""

import tempfile
from pathlib import Path

from .. import host
from ..cli import HarnessError, progress
from . import kernel_source, kernels, packages
from .kernels import Kernel

SERIES = kernel_source.SERIES
_CONFIG = Path(__file__).with_suffix(".config")
_NEEDS: packages.Needs = {"flex": "flex", "bison": "bison", "bc": "bc", "libelf-dev": ""}


def get() -> Kernel:
    root = host.cached(host.CACHE / "kernels/debug", _build, recipe=_CONFIG.read_text())
    return Kernel(SERIES, kernels.release_in(root), root, root / "vmlinuz", instrumented=True)


def _build(root: Path) -> None:
    packages.require(_NEEDS)
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        tree = Path(scratch)
        kernel_source.extract(tree)
        progress("Building the debug kernel, which takes about 40 minutes of CPU time")

        def make(*arguments: host.Argument) -> None:
            host.output(["make", "-s", f"-j{host.CPUS}", *arguments], cwd=tree, merged=True)

        make("allnoconfig", f"KCONFIG_ALLCONFIG={_CONFIG}")
        if lost := sorted(_options(_CONFIG) - _options(tree / ".config")):
            raise HarnessError(f"this kernel does not take {' '.join(lost)}")
        make("bzImage", "modules")
        make("modules_install", f"INSTALL_MOD_PATH={root}")
        (tree / "arch/x86/boot/bzImage").rename(root / "vmlinuz")
        headers = root / "lib/modules" / kernels.release_in(root) / "build"
        headers.unlink()
        make("run-command", f"KBUILD_RUN_COMMAND=scripts/package/install-extmod-build '{headers}'")


def _options(config: Path) -> set[str]:
    return {line for line in config.read_text().splitlines() if line.startswith("CONFIG_")}
