# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Environments from conda-forge. They cannot be moved, so they are made in place."""

from pathlib import Path

from .. import host
from ..cli import HarnessError

# The two cannot share an environment. Each brings libfabric.
MPI = {"mpich": "5", "openmpi": "5"}


def _environment(name: str, releases: dict[str, str]) -> Path:
    prefix = host.CACHE / "conda" / name
    with host.locked(prefix.parent):
        if not all(list(prefix.glob(f"conda-meta/{package}-{release}[.-]*.json"))
                   for package, release in releases.items()):
            if not host.which("micromamba"):
                raise HarnessError("please install micromamba, which fetches from conda-forge")
            host.output(["micromamba", "create", "--yes", "--no-rc", "--prefix", prefix,
                         "--channel", "conda-forge", *map("=".join, releases.items())])
    return prefix


def rdma_core(release: int) -> Path:
    """Return an environment with that release."""
    return _environment(f"rdma-core-{release}", {"rdma-core": str(release)})


def glibc(release: str) -> Path:
    """Return the folder with that release's libraries and loader."""
    prefix = _environment(f"glibc-{release}", {"sysroot_linux-64": release})
    return prefix / "x86_64-conda-linux-gnu/sysroot/lib64"


def mpi(name: str) -> Path:
    """Return an environment with that MPI, and the UCX, libfabric and rdma-core under it."""
    return _environment(name, {name: MPI[name], "ucx": "1.22", "rdma-core": "65"})
