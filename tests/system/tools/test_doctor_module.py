# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp doctor with no module loaded, for each way to install one."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from harness import build, host
from harness.fetch import kernels
from harness.guest import drivers, network
from harness.guest.process import CommandFailed
from support import secure_boot
from support.doctor import User, ids, unpacked
from support.stock import long

pytestmark = pytest.mark.uninstrumented

CERTIFICATE = "/var/lib/dkms/mok.pub"


def built_module(kernel):
    build.make("module", *build.for_kernel(kernel))
    return host.BUILD / "kmod" / kernel.release / "zwarp.ko"


class Patient(User):
    """Nobody, in a guest that has zwarp but for its module, and few others, so depmod is quick."""

    def __init__(self, pair):
        super().__init__(pair.client)
        self.server, self.guest = pair.server, pair.client.guest
        self.variables = {"SOURCE": str(host.REPO)}
        kernel = self.guest.kernel
        self.modules = Path("/lib/modules", kernel.release)
        self.module = self.modules / "extra/zwarp.ko"
        self.good_module = built_module(kernel)

        with suppress(CommandFailed):  # it installs zwarp, even where that cannot be loaded
            drivers.load(self.guest, "zwarp")
        drivers.unload(self.guest, "zwarp")
        few = self.guest.shared / "few"
        if not few.exists():
            own = few / "lib/modules" / kernel.release
            shutil.copytree(kernel.modules / "kernel/drivers/infiniband/core", own / "kernel")
            for name in ("order", "builtin", "builtin.modinfo"):
                shutil.copy(kernel.modules / f"modules.{name}", own)
            (own / "build").symlink_to(kernel.headers.resolve())
            host.output(["depmod", "-b", few, kernel.release])
        # The headers may be in a home folder that is closed to others.
        self.guest.run(["chmod", "a+x", *kernel.headers.resolve().parents[:-1]])
        self.cover("/lib/modules")
        self.guest.run(["cp", "-a", few / "lib/modules" / kernel.release, "/lib/modules"])

    def cover(self, folder):
        self.guest.run(f"mkdir -p {folder} && mount -t tmpfs -o mode=755 cover {folder}")
        self.guest.undo.callback(self.guest.run, ["umount", folder])

    def install(self, module, path=None):
        self.guest.run(["install", "-D", "-m", "644", module, path or self.module])
        self.guest.run(["depmod"])

    def bring_in(self, package, follow, *programs):
        root = host.REPO / unpacked(package, follow)
        self.cover("/usr/local/sbin")
        for program in programs:
            script = f"/usr/local/sbin/{Path(program).name}"
            self.guest.write(script, f'#!/bin/sh\nLD_LIBRARY_PATH="{root}/usr/lib/x86_64-linux-gnu"'
                                     f' exec "{root}/{program}" "$@"\n')
            self.guest.run(["chmod", "755", script])

    def use_dkms(self):
        """It is the real DKMS, but its build is a copy: compiling in a guest takes too long."""
        self.bring_in("dkms", "", "usr/sbin/dkms")
        for folder in ("/var/lib/dkms", "/usr/src", "/etc/dkms"):
            self.cover(folder)
        # DKMS refuses a folder that holds only its settings.
        self.guest.run("mkdir /usr/src/zwarp-0.1 && touch /usr/src/zwarp-0.1/Makefile")
        self.guest.write("/usr/src/zwarp-0.1/dkms.conf", f"""
            PACKAGE_NAME=zwarp PACKAGE_VERSION=0.1 CLEAN=true
            MAKE[0]="cp {self.good_module} ."
            BUILT_MODULE_NAME[0]=zwarp
            DEST_MODULE_LOCATION[0]=/updates/dkms""")
        self.guest.write("/etc/dkms/framework.conf",
                         f"sign_file={self.modules}/build/scripts/sign-file")

    def recovers(self, id, port):
        findings = self.consult()
        assert ids(findings) == [id, "engine"] and "zwarp run" in findings[1]["message"], findings
        assert findings[1]["state"] == "ok"
        self.obey(findings[0])
        self.works(port)
        return findings[0]

    def works(self, port):
        self.is_well()
        self.server.run("rdma link add served type zwarp netdev veth0")
        assert self.can_ping(self.server, port)


@pytest.fixture
def patient(bare_pair):
    return Patient(bare_pair)


@pytest.fixture
def other_kernel(kernel):
    return kernels.get("6.12" if kernel.series == "6.1" else "6.1")


@pytest.mark.parametrize("options", ["netdev=gone0", long("netdev=veth1")])
def test_not_loaded(patient, guest, port, options):
    patient.install(patient.good_module)
    patient.cover("/etc/modprobe.d")
    guest.write("/etc/modprobe.d/zwarp.conf", f"options zwarp {options}\n")

    finding = patient.recovers("module-not-loaded", port)
    assert ("netdev=" in finding["fix"][-1]["command"]) == ("gone" in options)


@pytest.mark.long
@pytest.mark.parametrize("options", ["roce=veth1", "roce=gone0", "roce=veth1 netdev=gone0"])
def test_not_loaded_with_roce_in_its_options(patient, guest, options):
    patient.install(patient.good_module)
    patient.cover("/etc/modprobe.d")
    guest.write("/etc/modprobe.d/zwarp.conf", f"options zwarp {options}\n")
    guest.undo.callback(drivers.unload, guest, "zwarp")

    patient.obey(patient.complaint("module-not-loaded", "--engine", "kernel"))
    assert "qp1" in ids(patient.is_well("--engine", "kernel"))
    assert guest.listdir("/sys/class/infiniband") == ["zwarp0"]


@pytest.mark.long
def test_installed_without_depmod(patient, guest, port):
    guest.run(["install", "-D", "-m", "644", patient.good_module, patient.module])
    patient.recovers("module-not-loaded", port)


@pytest.mark.long
def test_not_loaded_from_a_build_tree(patient, port):
    # As root, since the checkout may be closed to others.
    patient.command, patient.options["user"] = str(host.BUILD / "bin/zwarp"), None
    assert "insmod" in patient.recovers("module-not-loaded", port)["fix"][-1]["command"]


@pytest.mark.long
@pytest.mark.parametrize("by", ["make", "dkms"])
def test_missing(patient, port, by):
    if by == "dkms":
        patient.use_dkms()
    assert patient.recovers("module-missing", port)["fix"][0]["command"].startswith(by)


@pytest.mark.long
@pytest.mark.parametrize("by, place", [("make", "own"), ("make", "ours"), ("dkms", "ours")])
def test_built_for_another_kernel(other_kernel, patient, guest, port, by, place):
    copy = guest.shared / "other.ko"
    shutil.copy(built_module(other_kernel), copy)
    if by == "dkms":
        patient.use_dkms()
        guest.run(f"sed -i.good 's|cp .* [.]|cp {copy} zwarp.ko|' /usr/src/zwarp-0.1/dkms.conf; "
                  "dkms install zwarp/0.1; cd /usr/src/zwarp-0.1; mv dkms.conf.good dkms.conf",
                  timeout=900)
    else:
        release = other_kernel.release if place == "own" else guest.kernel.release
        patient.install(copy, f"/lib/modules/{release}/extra/zwarp.ko")

    assert guest.run(["modprobe", "zwarp"], check=False).status != 0
    assert other_kernel.release in patient.recovers("module-other-kernel", port)["message"]


@pytest.mark.long
@pytest.mark.networks("untouched")
@pytest.mark.parametrize("by, switch", [
    ("make", "echo 1 >/sys/module/module/parameters/sig_enforce"),
    ("dkms", "mount -t securityfs none /sys/kernel/security; "
             "echo integrity >/sys/kernel/security/lockdown")], ids=["sig_enforce", "lockdown"])
def test_unsigned_without_uefi(patient, guest, by, switch):
    """No key can be enrolled here, so this ends with a signature that the kernel does not trust."""
    patient.install(patient.good_module)
    if by == "dkms":
        patient.use_dkms()
    guest.run(switch)
    assert guest.run(["modprobe", "zwarp"], check=False).status != 0

    patient.obey(patient.complaint("module-unsigned"))
    serial = guest.run(f"openssl x509 -inform DER -in {CERTIFICATE} -noout -serial")
    key = guest.run(["modinfo", "-F", "sig_key", "zwarp"])
    assert "serial=" + re.sub(r"[\s:]", "", key.stdout) == serial.stdout.strip()
    finding = patient.complaint("module-key-unknown")
    assert finding["fix"] == [] and "Without UEFI" in finding["note"]


@pytest.mark.long
def test_unsigned_under_secure_boot(lab, kernel, test_programs, tmp_path, port):
    password = "zwarptest"
    lab.retire()
    firmware = secure_boot.Firmware(kernel, tmp_path)

    with firmware.boot() as guest:
        patient = Patient(network.namespaces(guest))
        patient.install(patient.good_module)
        patient.bring_in("mokutil", "libefivar1|libkeyutils1", "usr/bin/mokutil")
        secure_boot.settle(guest)
        assert guest.run(["modprobe", "zwarp"], check=False).status != 0

        finding = patient.complaint("module-unsigned")
        *signing, enrolling = finding["fix"]
        patient.obey({"fix": signing})
        assert patient.complaint("module-key-unknown")["fix"] == [enrolling]
        guest.run(enrolling["command"], input=f"{password}\n{password}\n".encode())
        # A guest's files do not outlast it.
        guest.run(["cp", patient.module, guest.shared])
        signed = (guest.shared / "zwarp.ko").read_bytes()

    firmware.enrol(password)
    with firmware.boot() as guest:
        patient = Patient(network.namespaces(guest))
        (guest.shared / "signed.ko").write_bytes(signed)
        patient.install(guest.shared / "signed.ko")
        secure_boot.settle(guest)
        assert guest.run(["insmod", patient.good_module], check=False).status != 0
        patient.recovers("module-not-loaded", port)
