# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Debian packages: those installed on the host, and those only unpacked into the cache."""

import os
import re
import tempfile
from pathlib import Path
from typing import Callable, Mapping, Sequence

from .. import host
from ..cli import HarnessError, progress

# Each package, with the program or header that shows its presence on any distribution,
# unless it is only ever needed on Debian.
Needs = Mapping[str, str]

NATIVE: Needs = {
    "make": "make",
    "gcc": "gcc",
    "g++": "g++",
    "iproute2": "rdma",
    "util-linux": "unshare",
    "mount": "mount",
    "libibverbs-dev": "/usr/include/infiniband/verbs.h",
    "librdmacm-dev": "/usr/include/rdma/rdma_cma.h",
    "ibverbs-utils": "ibv_devinfo",
    "rdmacm-utils": "rping",
    "perftest": "ib_write_bw",
}
GUEST: Needs = {**NATIVE, "libelf1": "", "xz-utils": "xz", "kmod": "depmod",
                "qemu-system-x86": "qemu-system-x86_64"}
BENCH: Needs = {"qperf": "qperf", "sockperf": "sockperf", "ibverbs-providers": ""}
ISA_L: Needs = {"libisal-dev": "/usr/include/isa-l/crc.h"}
# What tests/programs is built against, and the other stock programs that the tests run.
LIBRARIES: Needs = {"libgloo-dev": "/usr/include/gloo/config.h", "libopenmpi-dev": "mpicc.openmpi",
                    "libfabric-dev": "/usr/include/rdma/fabric.h",
                    "libucx-dev": "/usr/include/ucm/api/ucm.h",
                    "libiscsi-dev": "/usr/include/iscsi/iscsi.h"}
PROGRAMS: Needs = {"libfabric-bin": "fi_pingpong", "fio": "fio", "ucx-utils": "ucx_perftest",
                   "openmpi-bin": "mpirun.openmpi", "libpython3.11": "", "gdb": "gdb",
                   "infiniband-diags": "ibstat"}
ARM64: Needs = {"g++-aarch64-linux-gnu": "aarch64-linux-gnu-g++", "qemu-user": "qemu-aarch64",
                "googletest": "/usr/src/googletest/googletest/src/gtest-all.cc"}
# Installing the storage tools would start services, so only their libraries are installed.
_STORAGE_TOOLS = ("nvme-cli", "nfs-common", "nfs-kernel-server", "open-iscsi")
STORAGE_LIBRARIES: Needs = dict.fromkeys(
    ["libnvme1", "libjson-c5", "libtirpc3", "libwrap0", "libisns0", "libopeniscsiusr",
     "libevent-core-2.1-7", "libsqlite3-0"], "")
# The same goes for the servers that the sockets layer is tried with.
_SERVERS = ("iperf3", "nginx", "redis-server", "redis-tools")
SOCKET_PROGRAMS: Needs = {"socat": "socat", "curl": "curl", **dict.fromkeys(
    ["libiperf0", "libpcre2-8-0", "libssl3", "libatomic1", "libjemalloc2", "liblzf1"], "")}
# And for Ceph, which is large, and so is fetched only when its test runs.
_CEPH = ("ceph-base", "ceph-common", "ceph-mon", "ceph-osd")
_CEPH_LIBRARIES: Needs = dict.fromkeys(
    ["librados2", "libradosstriper1", "libboost-program-options1.74.0", "libaio1", "libfuse2",
     "libleveldb1d", "liblz4-1", "libpmem1", "libsnappy1v5", "liblua5.3-0", "python3-rados",
     "python3-ceph-argparse", "python3-prettytable"], "")


def on_debian_12() -> bool:
    try:
        lines = Path("/etc/os-release").read_text().splitlines()
    except OSError:
        return False
    return "ID=debian" in lines and 'VERSION_ID="12"' in lines


def require(needs: Needs) -> None:
    """Install what is missing on Debian 12, and name it elsewhere."""
    if not on_debian_12():
        absent = [f"{sign} (Debian's {package})" for package, sign in needs.items()
                  if sign and not (host.which(sign) or sign[0] == "/" and Path(sign).exists())]
        if absent:
            raise HarnessError("please install these first:\n  " + "\n  ".join(absent))
        return

    listing = host.output(["dpkg-query", "-W", "-f", "${Package} ${db:Status-Status}\n"])
    missing = [name for name in needs if f"{name} installed" not in listing.splitlines()]
    if missing:
        _install(missing)


def _install(names: Sequence[str]) -> None:
    if os.geteuid() and not host.which("sudo"):
        raise HarnessError("packages are missing and there is no sudo. As root, run:\n"
                           f"  apt-get install --no-install-recommends {' '.join(names)}")
    progress(f"Installing {' '.join(names)}")
    apt = ["sudo"] if os.geteuid() else []
    apt += ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
    _update(apt)
    host.output([*apt, "install", "-y", "--no-install-recommends", "--no-remove", *names])


def _update(apt: Sequence[str]) -> None:
    try:
        host.output([*apt, "update"])
    except HarnessError as error:
        # The repository that failed may be one that is not needed.
        progress(f"Going on, although {error}")


def unpack(name: str, root: Path, follow: str = "") -> None:
    """Unpack a package under root, with those dependencies that match the pattern follow.

    Nothing is installed, so this needs no privilege and cannot touch the boot set-up.
    """
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        def download(options: Sequence[str]) -> None:
            names = _closure(name, follow, options)
            host.output(["apt-get", *options, "download", *names], cwd=Path(scratch))

        _with_current_lists(download, Path(scratch))
        for archive in Path(scratch).glob("*.deb"):
            host.output(["dpkg-deb", "-x", archive, root])


def _unpacked(folder: Path, names: Sequence[str]) -> Path:
    def fill(root: Path) -> None:
        for name in names:
            unpack(name, root)

    return host.cached(folder, fill, recipe=" ".join(names))


def storage_tools() -> Path:
    """Return the folder in which the NVMe, NFS and iSCSI tools are unpacked."""
    return _unpacked(host.CACHE / "storage-tools", _STORAGE_TOOLS)


def iwpmd() -> Path:
    """Return the iWARP port mapper, whose package would also start services."""
    return _unpacked(host.CACHE / "rdma-core", ["rdma-core"]) / "usr/sbin/iwpmd"


def servers() -> Path:
    """Return the same for iperf3, nginx and Redis, within the checkout, which a sandbox sees."""
    return _unpacked(host.BUILD / "servers", _SERVERS).relative_to(host.REPO)


def tgt() -> Path:
    """Return the folder with tgtd and tgtadm."""
    require({"libaio1": "", "libsystemd0": ""})
    return _unpacked(host.CACHE / "tgt", ["tgt"]) / "usr/sbin"


def ceph() -> Path:
    """Return the folder that stands for /usr in Ceph's packages."""
    require(_CEPH_LIBRARIES)
    return _unpacked(host.CACHE / "ceph", _CEPH) / "usr"


def _closure(name: str, follow: str, options: Sequence[str]) -> list[str]:
    names = [name]
    for package in names:
        listing = host.output(["apt-cache", *options, "depends", "--important", package])
        names += [found for found in re.findall(r"Depends: (\S+)", listing)
                  if re.fullmatch(follow, found) and found not in names]
    return names


def _with_current_lists(action: Callable[[Sequence[str]], None], scratch: Path) -> None:
    """The system's package lists may be empty or stale, and only root can refresh those."""
    try:
        action([])
    except HarnessError:
        (scratch / "lists/partial").mkdir(parents=True)
        options = ["-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}",
                   *_security_options(scratch)]
        _update(["apt-get", *options])
        action(options)


def _security_options(scratch: Path) -> list[str]:
    """Linux 6.12 is only in the security archive, which debootstrap's systems do not list."""
    if "bookworm-security" in host.output(["apt-get", "indextargets", "--no-release-info"]):
        return []
    own, extended = Path("/etc/apt/sources.list"), scratch / "sources.list"
    extended.write_text((own.read_text() if own.exists() else "")
                        + "\ndeb http://deb.debian.org/debian-security bookworm-security main\n")
    return ["-o", f"Dir::Etc::SourceList={extended}"]
