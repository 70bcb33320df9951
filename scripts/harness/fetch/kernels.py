# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The kernels that guests boot: Debian's own, unpacked into the cache, or else the host's."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from .. import host
from ..cli import HarnessError, progress
from . import packages, roots

# Metapackages, which always lead to the current release of each series.
_HEADERS = {"6.1": "linux-headers-amd64", "6.12": "linux-headers-6.12-amd64"}
SERIES = tuple(_HEADERS)
DEFAULT = "6.12"
# Only Debian 13 has this one, and a compiler for it.
NEWEST = "7.3"
ALL = (*SERIES, NEWEST)
_DEBIAN_13 = ("make", "g++", "kmod", "iproute2", "libibverbs-dev", "librdmacm-dev",
              "ibverbs-utils", "rdmacm-utils", "perftest")

# A guest has no use for hardware drivers, and depmod would take minutes over them there.
_KEPT_DRIVERS = re.compile(
    r"(block|nvme|target|virtio|vhost|infiniband/(core|sw|ulp)|net/(wireguard|bonding|ipvlan))/.*"
    r"|net/ethernet/intel/e1000/.*"
    r"|(char|md|net|scsi)/[^/]*")


@dataclass(frozen=True)
class Kernel:
    series: str
    release: str
    root: Path  # holds lib/modules/RELEASE
    image: Path
    instrumented: bool = False  # the debug kernel
    system: Optional[roots.Root] = None  # where modules are compiled, unless on the host

    @property
    def slowdown(self) -> int:
        """What every time limit in its guests is multiplied by."""
        return 6 if self.instrumented else 1

    @property
    def modules(self) -> Path:
        return self.root / "lib/modules" / self.release

    @property
    def headers(self) -> Path:
        return self.modules / "build"


def get(series: str) -> Kernel:
    """Return the kernel of a series, fetching it on first use."""
    if not packages.on_debian_12():
        return _installed(series)
    folder = host.cached(host.CACHE / "kernels" / series, lambda root: _fetch(series, root))
    release = release_in(folder)
    if series == NEWEST:
        return Kernel(series, release, folder, folder / f"lib/modules/{release}/vmlinuz",
                      system=roots.Root(folder))
    return Kernel(series, release, folder, folder / f"boot/vmlinuz-{release}")


def debian_13() -> roots.Root:
    return roots.get("debian-13", "trixie", _DEBIAN_13, backports=["linux-base"])


def default_series() -> str:
    """Away from Debian 12, the running kernel is the one that is sure to be there."""
    return DEFAULT if packages.on_debian_12() else _series_of(os.uname().release)


def _series_of(release: str) -> str:
    return ".".join(re.findall(r"\d+", release)[:2])


def release_in(root: Path) -> str:
    return next((root / "lib/modules").iterdir()).name


def _fetch(series: str, root: Path) -> None:
    if series not in ALL:
        raise HarnessError(f"no kernel {series}: choose {' or '.join(ALL)}")
    if os.uname().machine != "x86_64":
        raise HarnessError("the guests share the host's programs, so the host must be x86-64")
    progress(f"Fetching Debian's Linux {series} into {host.CACHE}")
    if series == NEWEST:
        _install_in_debian_13(series, root)
    else:
        packages.unpack(_HEADERS[series], root, follow=r"linux-(headers|kbuild)-.*")
        packages.unpack(f"linux-image-{release_in(root)}", root)

    # The headers expect to be in /usr/src.
    final = host.CACHE / "kernels" / series
    release = release_in(root)
    modules = root / "lib/modules" / release
    for link, flavour in (("build", release), ("source", release.replace("amd64", "common"))):
        (modules / link).unlink()
        (modules / link).symlink_to(final / f"usr/src/linux-headers-{flavour}")
    makefile = root / f"usr/src/linux-headers-{release}/Makefile"
    makefile.write_text(makefile.read_text().replace("/usr/src/", f"{final}/usr/src/"))
    _trim(modules)
    host.output(["depmod", "-b", root, release])


def _install_in_debian_13(series: str, root: Path) -> None:
    host.output(["cp", "-aT", debian_13().path, root])
    system = roots.Root(root)
    system.output(["apt-get", "update"])
    offered = re.findall(rf"(?m)^linux-headers-({re.escape(series)}\.(\d+)\+deb13-amd64)$",
                         system.output(["apt-cache", "pkgnames", "linux-headers-"]))
    if not offered:
        raise HarnessError(f"trixie-backports no longer has Linux {series}")
    release, _ = max(offered, key=lambda found: int(found[1]))
    system.install(*(f"linux-{part}-{release}" for part in ("headers", "binary", "modules")))
    system.output(["apt-get", "clean"])


def _trim(modules: Path) -> None:
    shutil.rmtree(modules / "kernel/sound")
    drivers = modules / "kernel/drivers"
    for module in list(drivers.rglob("*.ko*")):
        if not _KEPT_DRIVERS.fullmatch(str(module.relative_to(drivers))):
            module.unlink()
    host.output(["find", drivers, "-type", "d", "-empty", "-delete"])
    # Decompressing is far quicker here, once, than in every emulated guest.
    host.output(["find", modules, "-name", "*.ko.xz", "-exec", "xz", "-d", "{}", "+"])


def _installed(series: str) -> Kernel:
    running = os.uname().release
    others = sorted((path.name for path in Path("/lib/modules").glob("*")), reverse=True)
    faults = []
    for release in dict.fromkeys([running, *others]):
        if _series_of(release) != series:
            continue
        modules = Path("/lib/modules") / release
        images = [image for image in (Path(f"/boot/vmlinuz-{release}"), modules / "vmlinuz")
                  if os.access(image, os.R_OK)]
        if not images:
            faults.append(f"a readable /boot/vmlinuz-{release}")
        elif not (modules / "build/Makefile").exists():
            faults.append(f"the kernel headers, in {modules}/build")
        else:
            return Kernel(series, release, Path("/"), images[0])
    raise HarnessError("missing: " + (faults[0] if faults else f"Linux {series} and its headers"))
