# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The Makefile, and the steps that the manual gives for a real host."""

import os
import re
import subprocess

import pytest

from harness import build, drivers, host, perftest

NOBODY = 65534


def make(*arguments):
    return subprocess.run(["make", *arguments], cwd=host.REPO, capture_output=True, text=True)


@pytest.mark.networks("untouched")
def test_unprivileged_user_runs_perftest_after_install(bare_pair, guest, kernel, port):
    build.make("all", *build.for_kernel(kernel))
    assert guest.read("/proc/modules").count("ib_core") == 0
    guest.run("rm -f /etc/libibverbs.d/zwarp.driver")  # in case the host has zwarp
    prerequisites = re.search(r"modprobe [\w -]+", (host.REPO / "README.md").read_text())[0]

    guest.run(["make", "install"], timeout=300)
    module = guest.run(["modinfo", "-n", "zwarp"]).stdout.strip()
    guest.run(prerequisites)
    guest.run(["insmod", module, "netdev=veth0,veth1"])
    guest.undo.callback(drivers.unload, guest, "zwarp")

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
