# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Guests that boot as a PC with Secure Boot does: through Debian's OVMF, shim and GRUB."""

import os
import re
import select
import shutil
import subprocess
import time
from unittest import mock

from harness import host
from harness.guest import qemu
from harness.guest.guest import Guest
from support.doctor import unpacked

_PATIENCE = 600  # seconds; emulated firmware is slow
_DOWN, _ENTER = "\x1b[B", "\r"


def _file(package, path, follow=""):
    return host.REPO / unpacked(package, follow) / path


class Firmware:
    """Its variables, and so its keys, last from one boot to the next."""

    def __init__(self, kernel, folder):
        self.kernel, self.disk = kernel, folder / "disk"
        boot = self.disk / "EFI/BOOT"
        boot.mkdir(parents=True)
        (self.disk / "EFI/debian").mkdir()
        for name in ("shimx64", "mmx64"):
            shutil.copy(_file("shim-signed", f"usr/lib/shim/{name}.efi.signed", "shim-helpers.*"),
                        boot / f"{name}.efi".replace("shim", "boot"))
        grub = _file("grub-efi-amd64-signed", "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed")
        shutil.copy(grub, boot / "grubx64.efi")
        shutil.copy(kernel.image, self.disk / "linux")
        shutil.copy(_file("ovmf", "usr/share/OVMF/OVMF_VARS_4M.ms.fd"), folder / "variables")
        code = _file("ovmf", "usr/share/OVMF/OVMF_CODE_4M.secboot.fd")
        self.arguments = ["-machine", "q35,smm=on",
                          "-global", "driver=cfi.pflash01,property=secure,value=on",
                          "-drive", f"if=pflash,format=raw,readonly=on,file={code}",
                          "-drive", f"if=pflash,format=raw,file={folder}/variables",
                          "-drive", f"if=virtio,format=raw,readonly=on,file=fat:{self.disk}"]

    def boot(self):
        start = subprocess.Popen

        # GRUB takes over what the harness would hand to QEMU.
        def through_firmware(argv, **options):
            def take(option):
                return argv.pop(argv.index(option) + 1), argv.remove(option)

            if "-kernel" in argv:
                take("-kernel")
                shutil.copy(take("-initrd")[0], self.disk / "initrd")
                (self.disk / "EFI/debian/grub.cfg").write_text(
                    f"linux /linux {take('-append')[0]}\ninitrd /initrd\necho Booting\nboot\n")
                argv += self.arguments
            return start(argv, **options)

        with mock.patch.object(subprocess, "Popen", through_firmware), \
                mock.patch("harness.guest.guest._BOOT_SECONDS", _PATIENCE):
            return Guest(qemu.Machine(self.kernel))

    def enrol(self, password):
        """Boot, and do at the console what a user does after `mokutil --import`."""
        dialogue = [("Press any key", " "), ("Enroll MOK", _DOWN + _ENTER),
                    ("View key", _DOWN + _ENTER), (r"Enroll the key\(s\)", _DOWN + _ENTER),
                    ("Password", password + _ENTER), ("Reboot", _ENTER)]
        with subprocess.Popen(
                ["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none",
                 "-serial", "stdio", "-m", "512", *self.arguments],
                bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                preexec_fn=qemu.detach) as machine:
            try:
                for prompt, keys in dialogue:
                    _await(machine.stdout, prompt)
                    machine.stdin.write(keys.encode())
                machine.communicate(timeout=120)
            finally:
                machine.kill()


def _await(console, prompt):
    screen, deadline = "", time.monotonic() + _PATIENCE
    while not re.search(prompt, screen):
        ready = select.select([console], [], [], max(deadline - time.monotonic(), 0))[0]
        piece = ready and os.read(console.fileno(), 65536)
        assert piece, screen[-2000:]
        screen += piece.decode(errors="replace")


def settle(guest):
    """Finish what an init system would, and see that Secure Boot has locked the kernel down."""
    [efivarfs] = guest.kernel.modules.rglob("efivarfs.ko")
    guest.run(f"insmod {efivarfs}; mount -t efivarfs none /sys/firmware/efi/efivars; "
              "mount -t securityfs none /sys/kernel/security")
    assert "[integrity]" in guest.read("/sys/kernel/security/lockdown")
