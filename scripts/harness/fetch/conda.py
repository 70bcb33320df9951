# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""conda-forge's releases of rdma-core."""

from pathlib import Path

from .. import host
from ..cli import HarnessError


def rdma_core(release: int) -> Path:
    """Return an environment with that release. It cannot be moved, so it is made in place."""
    prefix = host.CACHE / "conda" / f"rdma-core-{release}"
    with host.locked(prefix.parent):
        if not list(prefix.glob("conda-meta/rdma-core-*.json")):
            if not host.which("micromamba"):
                raise HarnessError("please install micromamba, which fetches from conda-forge")
            host.output(["micromamba", "create", "--yes", "--no-rc", "--prefix", prefix,
                         "--channel", "conda-forge", f"rdma-core={release}"])
    return prefix
