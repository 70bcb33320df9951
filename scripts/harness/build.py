# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Calls to the project's Makefile."""

import os
import shlex
from pathlib import Path

from . import host
from .fetch.kernels import Kernel

# In depend mode a miss costs no second run of the preprocessor.
_CCACHE = [f"PATH=/usr/lib/ccache:{host.USER_PATH}", f"CCACHE_DIR={host.CACHE / 'ccache'}",
           "CCACHE_MAXSIZE=1G", "CCACHE_DEPEND=1", "CCACHE_NOHASHDIR=1"]
# Line numbers are all that a trace needs, and are quicker to make.
_CXXFLAGS = f"CXXFLAGS={os.environ.get('CXXFLAGS', '-O2 -g1')}"
# One build serves the guests and the check for warnings.
_KBUILD_FLAGS = "W=1 KCFLAGS=-g1 CONFIG_DEBUG_INFO_BTF_MODULES="


def make(*arguments: host.Argument, lock: Path = host.BUILD) -> str:
    with host.locked(lock):
        return host.output(["env", *_CCACHE, _CXXFLAGS, "make", "-s", f"-j{host.CPUS}",
                            *arguments], cwd=host.REPO, merged=True)


def make_checks(*arguments: host.Argument) -> str:
    """Make what no guest needs. It may be slow to get a CPU, so it keeps no guest waiting."""
    return make(*arguments, lock=host.BUILD / "checks")


def for_kernel(kernel: Kernel, more_flags: str = "") -> list[str]:
    settings = [f"KVER={kernel.release}", f"KDIR={kernel.headers}",
                f"KBUILD_FLAGS={_KBUILD_FLAGS} {more_flags}"]
    if kernel.system:
        runner = kernel.system.command(["env", f"MAKEFLAGS=-j{host.CPUS}"],
                                       shared=[host.REPO, kernel.root])
        settings.append(f"KBUILD_RUNNER={shlex.join(runner)}".replace("$", "$$"))
    return settings


def stage(kernel: Kernel, root: Path) -> None:
    """Build zwarp and install it under root, where later builds cannot disturb a guest."""
    make("install", *for_kernel(kernel), f"DESTDIR={root}")
