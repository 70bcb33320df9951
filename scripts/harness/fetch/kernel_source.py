# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Debian's kernel source package, and two things taken from it: checkpatch, and siw as a peer."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Sequence

from .. import host
from ..cli import HarnessError, progress
from . import packages
from .kernels import Kernel

SERIES = "6.12"

_SIW = "drivers/infiniband/sw/siw"
_CHECKPATCH = ["scripts/checkpatch.pl", "scripts/spelling.txt", "scripts/const_structs.checkpatch"]


def checkpatch(kernel: Kernel) -> Path:
    return _source(kernel) / _CHECKPATCH[0]


def siw_module(kernel: Kernel, try_gso: bool) -> Path:
    """Debian's kernels leave siw out, so it is built here."""
    source = _source(kernel) / _SIW

    def fill(folder: Path) -> None:
        progress("Building siw" + (" with try_gso" if try_gso else ""))
        shutil.copytree(source, folder, dirs_exist_ok=True)
        if try_gso:
            main = folder / "siw_main.c"
            text, count = re.subn(r"(?m)^(const bool try_gso)\b.*;", r"\1 = true;",
                                  main.read_text())
            if count != 1:
                raise HarnessError("siw's source no longer has the try_gso constant")
            main.write_text(text)
        host.output(["make", f"-j{host.CPUS}", "-C", kernel.headers, f"M={folder}",
                     "CONFIG_RDMA_SIW=m", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
        host.output(["strip", "--strip-debug", folder / "siw.ko"])

    return host.cached(kernel.root / ("siw-gso" if try_gso else "siw"), fill) / "siw.ko"


def extract(folder: Path, paths: Sequence[str] = ()) -> None:
    """Put the source into a folder: these paths of it, or else all."""
    name = f"linux-source-{SERIES}"
    if not packages.on_debian_12():
        raise HarnessError(f"this needs Debian 12's {name}")
    progress(f"Fetching {name}")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        packages.unpack(name, Path(scratch))
        host.output(["tar", "-xf", f"{scratch}/usr/src/{name}.tar.xz", "--no-same-owner",
                     "--use-compress-program=xz -T0", "--strip-components=1",
                     *(f"{name}/{path}" for path in paths)], cwd=folder)


def _source(kernel: Kernel) -> Path:
    if kernel.series != SERIES or not packages.on_debian_12():
        raise HarnessError(f"siw and checkpatch come only with Debian 12's Linux {SERIES}")
    return host.cached(kernel.root / "source", lambda folder: extract(folder, [_SIW, *_CHECKPATCH]))
