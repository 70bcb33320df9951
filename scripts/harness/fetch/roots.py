# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Debian systems in a folder, made by debootstrap, and the commands that run in them."""

import os
import re
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from .. import host
from ..cli import HarnessError, progress
from . import packages

NEEDS: packages.Needs = {"debootstrap": "debootstrap", "bubblewrap": "bwrap"}
_MIRROR = os.environ.get("MIRROR", "http://deb.debian.org/debian")
_SETTINGS = {
    # Nothing boots while packages are installed, and nothing need survive a crash.
    "usr/sbin/policy-rc.d": "#!/bin/sh\nexit 101\n",
    "etc/dpkg/dpkg.cfg.d/unsafe-io": "force-unsafe-io\n",
    # debootstrap leaves this to the installer. libfabric finds no device without it.
    "etc/hosts": "127.0.0.1 localhost\n",
}


@dataclass(frozen=True)
class Root:
    path: Path

    def command(self, argv: Sequence[host.Argument], shared: Sequence[Path] = (),
                cwd: Path = Path("/")) -> list[str]:
        """Return what runs a program there, with the shared host folders at their own paths.

        It is not a chroot, in which the kernel would refuse new user namespaces.
        """
        return [str(word) for word in (
            "bwrap", "--bind", self.path, "/", "--dev", "/dev", "--proc", "/proc",
            "--dev-bind-try", "/dev/net/tun", "/dev/net/tun",
            "--ro-bind", "/sys", "/sys", "--unshare-pid", "--die-with-parent",
            "--cap-add", "ALL", "--cap-drop", "CAP_SYS_MODULE",
            *(word for folder in shared for word in ("--bind", folder, folder)),
            "--chdir", cwd, "--clearenv", "--setenv", "PATH", host.SYSTEM_PATH,
            "--setenv", "HOME", "/root", "--setenv", "DEBIAN_FRONTEND", "noninteractive",
            # A guest brings its own initramfs, so a kernel's package need not make one.
            "--setenv", "INITRD", "No",
            "--", *argv)]

    def output(self, argv: Sequence[host.Argument], shared: Sequence[Path] = (),
               cwd: Path = Path("/")) -> str:
        """Run a program there, and return all that it wrote."""
        return host.output(self.command(argv, shared, cwd), merged=True)

    def install(self, *words: host.Argument) -> str:
        return self.output(["apt-get", "install", "-y", "--no-install-recommends", *words])

    def add_security_archive(self, suite: str) -> None:
        (self.path / "etc/apt/sources.list.d/security.list").write_text(
            f"deb {_MIRROR}-security {suite}-security main\n")
        self.output(["apt-get", "update"])


def get(name: str, suite: str, wanted: Sequence[str] = (), backports: Sequence[str] = ()) -> Root:
    """Return a minimal system with these packages, from the cache. Change only a copy()."""
    if os.geteuid():
        raise HarnessError("only root can make a Debian system with debootstrap")

    def fill(folder: Path) -> None:
        progress(f"Making a Debian {suite} system in {host.CACHE / 'roots' / name}")
        root = _bootstrap(suite, folder / "root", bool(backports))
        root.install(*wanted)
        if backports:
            root.install("-t", f"{suite}-backports", *backports)
        root.output(["apt-get", "clean"])

    packages.require(NEEDS)
    recipe = repr((_SETTINGS, suite, list(wanted), list(backports)))
    return Root(host.cached(host.CACHE / "roots" / name, fill, recipe) / "root")


@contextmanager
def copy(root: Root) -> Iterator[Root]:
    with tempfile.TemporaryDirectory(prefix="copy-", dir=host.CACHE / "roots") as folder:
        host.output(["cp", "-a", "--reflink=auto", root.path, folder])
        yield Root(Path(folder, root.path.name))


def _bootstrap(suite: str, path: Path, with_backports: bool) -> Root:
    # What debootstrap mounts goes with the namespace, even if it is killed.
    host.output(["unshare", "--mount", "debootstrap", "--variant=minbase", suite, path, _MIRROR])
    suites = [suite, *([f"{suite}-backports"] if with_backports else [])]
    # The host knows how the mirror is reached from here.
    access = re.findall(r"(?m)^Acquire::(?:https?::Proxy|Check-).*\n",
                        host.output(["apt-config", "dump"]))
    files = {**_SETTINGS, "etc/apt/apt.conf.d/host": "".join(access),
             "etc/apt/sources.list": "".join(f"deb {_MIRROR} {each} main\n" for each in suites)}
    for name, text in files.items():
        (path / name).write_text(text)
    (path / "usr/sbin/policy-rc.d").chmod(0o755)
    root = Root(path)
    root.output(["apt-get", "update"])
    return root
