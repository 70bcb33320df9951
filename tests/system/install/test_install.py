# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The Makefile, and the steps that the manual gives for a real host."""

import os
import re
import subprocess

import pytest

from harness import build, host
from harness.bench import perftest
from harness.fetch import kernels
from harness.guest import drivers
from harness.host import NOBODY
from support import fresh

DEVICE_LIST = "/etc/zwarp-devices.conf"


def make(*arguments):
    return subprocess.run(["make", *arguments], cwd=host.REPO, capture_output=True, text=True)


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.networks("untouched")
@pytest.mark.long_in_guests
def test_unprivileged_user_runs_perftest_after_install(bare_pair, guest, kernel, port):
    build.make("all", *build.for_kernel(kernel))
    assert guest.read("/proc/modules").count("ib_core") == 0
    guest.run("rm -f /etc/libibverbs.d/zwarp.driver")  # in case the host has zwarp

    for command in fresh.commands("README.md", "make install"):
        guest.run(command.replace("eth0", "veth0,veth1"), timeout=300)
    guest.undo.callback(drivers.unload, guest, "zwarp")

    module = guest.run(["modinfo", "-n", "zwarp"]).stdout
    assert module.startswith(f"/lib/modules/{kernel.release}/")
    links = guest.run(["rdma", "link"]).stdout
    assert re.findall(r"link (\w+)/1 state ACTIVE .* netdev (\w+)", links) == [
        ("zwarp0", "veth0"), ("zwarp1", "veth1")]
    bare_pair.server.device, bare_pair.client.device = "zwarp0", "zwarp1"

    as_user = {"user": NOBODY, "cwd": "/"}
    assert guest.run(["id", "-G"], **as_user).stdout.split() == [str(NOBODY)]
    assert guest.run(["env"], **as_user).stdout == f"PATH={host.SYSTEM_PATH}\n"
    bandwidth = perftest.run(bare_pair, "ib_write_bw", ["-n", 100], port=port, **as_user)
    latency = perftest.run(bare_pair, "ib_write_lat", ["-n", 100], port=port + 1, **as_user)

    assert perftest.rows(bandwidth)[0].mib_per_second > 0
    assert perftest.rows(latency)[0].median_microseconds > 0
    assert bare_pair.server.counters()["rx_placed_bytes"] >= 100 * 65536


def test_destdir_and_prefix(kernel, tmp_path):
    build.make("install", f"KVER={kernel.release}", f"DESTDIR={tmp_path}", "PREFIX=/opt/zw")

    [module] = (tmp_path / "lib/modules" / kernel.release).rglob("*.ko")
    assert module.name == "zwarp.ko"
    assert host.output(["modinfo", "-F", "vermagic", module]).split()[0] == kernel.release
    assert not list(tmp_path.rglob("modules.dep"))
    [provider] = (tmp_path / "opt/zw").rglob("libzwarp-rdmav34.so")
    assert provider.read_bytes().startswith(b"\x7fELF")
    assert os.access(tmp_path / "opt/zw/bin/zwarp", os.X_OK)
    assert str(tmp_path) not in (tmp_path / "etc/libibverbs.d/zwarp.driver").read_text()


@pytest.mark.kernels(kernels.DEFAULT)
@pytest.mark.parametrize("prefix", ["/usr", "/opt/zw/"])
def test_uninstall_restores_what_was_there(kernel, prefix, tmp_path):
    root = tmp_path / "it's a $root"
    for folder in ("usr/lib", "usr/include", "opt", "etc/libibverbs.d"):
        (root / folder).mkdir(parents=True)
    (root / "lib").symlink_to("usr/lib")
    (root / "etc/libibverbs.d/other.driver").write_text("driver other\n")
    place = [f"DESTDIR={root}".replace("$", "$$"), f"PREFIX={prefix}"]
    unbuilt = [*place, f"BUILD={tmp_path / 'build'}", "KVER=0.0-none"]
    before = contents(root)

    for _ in range(2):
        build.make("install", *place, *build.for_kernel(kernel))
    pages = [page.name for page in host.REPO.glob("Documentation/man/*.[1-8]")]
    assert {page.name for page in root.glob(f"{prefix[1:]}/share/man/man?/*")} == {
        *pages, "zwarp-devices.8"}
    [program] = re.findall(r'RUN\+="/(\S+)', (root / "lib/udev/rules.d/90-zwarp.rules").read_text())
    assert os.access(root / program, os.X_OK)

    build.make("uninstall-user", *unbuilt)
    assert not list(root.rglob("libzwarp-[us]*")) and not list(root.rglob("bin"))
    assert list(root.rglob("zwarp.ko")) and list(root.rglob("libzwarp-rdmav34.so"))
    build.make("uninstall", *unbuilt)
    assert contents(root) == before
    assert "Nothing to uninstall" in build.make("uninstall", *unbuilt)
    assert not (tmp_path / "build").exists()


def test_uninstall_user_keeps_what_came_later(tmp_path):
    prefix = tmp_path / "Jo's & co" / "local"
    build.make("install-user", f"PREFIX={prefix}")
    version = host.output([prefix / "bin/zwarp", "--version"]).split()[1]
    # That one comes from debian/changelog.
    assert f"\nVersion: {version}\n" in (prefix / "lib/pkgconfig/zwarp.pc").read_text()
    (prefix / "bin/mine").write_text("mine")

    build.make("uninstall-user", f"PREFIX={prefix}")

    assert contents(prefix) == {prefix / "bin": False, prefix / "bin/mine": b"mine"}


def test_uninstall_keeps_what_a_package_has_taken_over(tmp_path, monkeypatch):
    prefix, database = tmp_path / "usr", tmp_path / "dpkg"
    build.make("install-user", f"PREFIX={prefix}")
    (database / "info").mkdir(parents=True)
    (database / "status").write_text(
        "Package: later\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n")
    (database / "info/later.list").write_text(f"{prefix}/bin/zwarp\n")
    monkeypatch.setenv("DPKG_ADMINDIR", str(database))

    assert "a package owns" in build.make("uninstall-user", f"PREFIX={prefix}")
    assert set(contents(prefix)) == {prefix / "bin", prefix / "bin/zwarp"}


@pytest.mark.parametrize("place, folder", [("PREFIX=~/a", "a"), ("DESTDIR=~/a", "a/usr"),
                                           ("DESTDIR=~", "usr")])
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, place, folder):
    monkeypatch.setenv("HOME", str(tmp_path))
    build.make("install-man", place)

    assert (tmp_path / folder / "share/man/man1/zwarp.1").exists()


def test_a_prefix_that_libibverbs_cannot_read_is_refused(tmp_path):
    done = make("install-devices", f"DESTDIR={tmp_path}", "PREFIX=/opt/z w")

    assert done.returncode != 0 and "cannot take a PREFIX with spaces" in done.stderr
    assert contents(tmp_path) == {}


@pytest.mark.kernels(kernels.DEFAULT)
@pytest.mark.networks("side_by_side")
def test_the_listed_devices_are_made(bare_pair, guest):
    drivers.load(guest, "zwarp")
    assert f"cannot read {DEVICE_LIST}" in guest.run(["zwarp-devices"], check=False).stderr
    guest.undo.callback(guest.run, ["rm", DEVICE_LIST])
    guest.write(DEVICE_LIST,
                "\ufeff# mine\r\n\r\n left\tveth0 # first\r\nlater eth9\r\nright veth1")

    guest.run(["zwarp-devices", "veth1"])
    assert guest.listdir("/sys/class/infiniband") == ["right"]
    assert "no interface eth9" in guest.run(["zwarp-devices"]).stderr
    guest.write(DEVICE_LIST, "veth0\nleft veth1\nthird veth0\n")
    done = guest.run(["zwarp-devices"], check=False)

    assert done.status == 1
    assert re.search(r"line 1: expected.*\n.*left on veth1: .* has that name\n"
                     r".*third on veth0 \(.*File exists", done.stderr)
    assert sorted(re.findall(r"link (\w+)/1 .* netdev (\w+)", guest.run(["rdma", "link"]).stdout)
                  ) == [("left", "veth0"), ("right", "veth1")]


@pytest.mark.long
@pytest.mark.networks("side_by_side")
def test_listed_roce_links(bare_pair, guest):
    drivers.load(guest, "zwarp")
    guest.undo.callback(guest.run, ["rm", DEVICE_LIST])
    guest.write(DEVICE_LIST, "left veth0 RoCE\r\nsecond veth0\nright veth1 roce\n")
    for _ in range(2):
        assert guest.run(["zwarp-devices"]).stderr == ""
    guest.write(DEVICE_LIST, "home lo roce\nleft veth0\nthird veth1 roce\n")
    done = guest.run(["zwarp-devices"], check=False)

    assert done.status == 1
    assert re.search(r'line 1: .*Ethernet.*"home lo iwarp".*\n.*line 2: left is a RoCE link.*\n'
                     r".*line 3: .*a device of this kind", done.stderr)
    assert {name: guest.read(f"/sys/class/infiniband/{name}/node_type").split()[1]
            for name in guest.listdir("/sys/class/infiniband")} == {
        "left": "CA", "second": "RNIC", "right": "CA"}


def test_building_leaves_the_sources_alone(kernel):
    build.make("all", *build.for_kernel(kernel))

    assert (host.BUILD / "kmod" / kernel.release / "zwarp.ko").is_file()
    for folder in ("core", "kmod", "provider", "tools", "uapi", "userspace"):
        for _, _, names in os.walk(host.REPO / folder):
            assert [name for name in names if name.endswith((".o", ".ko", ".cmd", ".d"))] == []


def test_missing_headers_are_named():
    done = make("module", "KVER=0.0-none")

    assert done.returncode != 0
    assert "No headers for Linux 0.0-none" in done.stderr
