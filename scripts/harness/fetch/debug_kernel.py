# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Two small kernels with KASAN and lockdep, each built once.

The lean one is quick to build, and part of every run. The debug one adds UBSAN, kmemleak, fault
injection, and the storage and network drivers that the other tests need.
"""

import tempfile
from pathlib import Path

from .. import host
from ..cli import HarnessError, progress
from . import kernel_source, kernels, packages
from .kernels import Kernel

SERIES = kernel_source.SERIES
DEBUG, LEAN = "debug", "lean"
NEEDS: packages.Needs = {"flex": "flex", "bison": "bison", "bc": "bc", "libelf-dev": ""}
_CPU_MINUTES = {DEBUG: 40, LEAN: 10}


def get(name: str) -> Kernel:
    config = Path(__file__).with_name(f"{name}_kernel.config")

    def fill(root: Path) -> None:
        packages.require(NEEDS)
        with tempfile.TemporaryDirectory(dir=root) as tree:
            kernel_source.extract(Path(tree))
            progress(f"Building the {name} kernel, in about {_CPU_MINUTES[name]} CPU-minutes")
            _build(config, Path(tree), root)

    root = host.cached(host.CACHE / "kernels" / name, fill, recipe=config.read_text())
    return Kernel(SERIES, kernels.release_in(root), root, root / "vmlinuz", instrumented=True)


def _build(config: Path, tree: Path, root: Path) -> None:
    def make(*arguments: host.Argument) -> None:
        host.output(["make", "-s", f"-j{host.CPUS}", *arguments], cwd=tree, merged=True)

    make("allnoconfig", f"KCONFIG_ALLCONFIG={config}")
    if lost := sorted(_options(config) - _options(tree / ".config")):
        raise HarnessError(f"this kernel does not take {' '.join(lost)}")
    make("bzImage", "modules")
    make("modules_install", f"INSTALL_MOD_PATH={root}")
    (tree / "arch/x86/boot/bzImage").rename(root / "vmlinuz")
    headers = root / "lib/modules" / kernels.release_in(root) / "build"
    headers.unlink()
    make("run-command", f"KBUILD_RUN_COMMAND=scripts/package/install-extmod-build '{headers}'")


def _options(config: Path) -> set[str]:
    return {line for line in config.read_text().splitlines() if line.startswith("CONFIG_")}
