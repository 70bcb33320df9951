# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The guest's initramfs: busybox, the drivers that reach the host's files, and the agent."""

import re
import shlex
import stat
import sys
from pathlib import Path
from typing import Mapping

from .. import host
from ..cli import HarnessError
from ..fetch import packages
from ..fetch.kernels import Kernel
from .qemu import Machine

_INSIDE = Path(__file__).with_name("inside")
_DRIVERS = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"]
_DECOMPRESSORS = {".xz": "xz", ".zst": "zstd", ".gz": "gzip"}


def write(path: Path, machine: Machine) -> None:
    kernel = machine.kernel
    modules = "/" / kernel.modules.parent.resolve().relative_to(machine.root)
    mounts = "".join(f"mount_9p share{index} {shlex.quote(f'/new{folder}')} cache=mmap\n"
                     for index, folder in enumerate(machine.shares))
    settings = (f"modules_dir={shlex.quote(str(modules))}\n"
                f"python={shlex.quote(sys.executable)}\n"
                f"mount_shares() {{\n{mounts}}}\n")
    files = {
        "init": b"#!/busybox sh\n" + (_INSIDE / "init.sh").read_bytes(),
        "agent.py": (_INSIDE / "agent.py").read_bytes(),
        "settings": settings.encode(errors="surrogateescape"),
        **_busybox(),
    }
    for index, module in enumerate(_boot_modules(kernel)):
        files[f"modules/{index:02}.ko"] = _decompressed(module, path.parent)
    path.write_bytes(_archive(files))


def _busybox() -> dict[str, bytes]:
    if packages.on_debian_12():
        # Installing it would replace the host's own busybox and rebuild its initramfs.
        root = host.cached(host.CACHE / "busybox",
                           lambda folder: packages.unpack("busybox-static", folder))
        return {"busybox": (root / "bin/busybox").read_bytes()}

    program = host.which("busybox")
    if not program:
        raise HarnessError("please install busybox first")
    try:
        libraries = re.findall(r"(/\S+) \(0x", host.output(["ldd", program]))
    except HarnessError:  # it is static
        libraries = []
    return {"busybox": Path(program).read_bytes(),
            **{library[1:]: Path(library).read_bytes() for library in libraries}}


def _boot_modules(kernel: Kernel) -> list[Path]:
    """Return the modules in loading order; drivers that are built in need none."""
    listing = host.output(["modprobe", "--dirname", kernel.root, "--set-version", kernel.release,
                           "--config", "/dev/null", "--show-depends", "--all", *_DRIVERS])
    return [Path(name) for name in dict.fromkeys(re.findall(r"(?m)^insmod (.*\S)", listing))]


def _decompressed(module: Path, scratch: Path) -> bytes:
    if module.suffix not in _DECOMPRESSORS:
        return module.read_bytes()
    copy = scratch / module.name
    copy.write_bytes(module.read_bytes())
    host.output([_DECOMPRESSORS[module.suffix], "-df", copy])
    return copy.with_suffix("").read_bytes()


def _archive(files: Mapping[str, bytes]) -> bytes:
    """Return a cpio archive in the "newc" format, the one that the kernel reads."""
    folders = sorted({str(parent) for name in files for parent in Path(name).parents} - {"."})
    entries: list[tuple[str, int, bytes]] = [(name, stat.S_IFDIR, b"") for name in folders]
    entries += [(name, stat.S_IFREG, data) for name, data in files.items()]
    archive = bytearray()
    for inode, (name, kind, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")]):
        fields = (inode, kind | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), data):
            archive += part + bytes(-len(part) % 4)
    return bytes(archive)
