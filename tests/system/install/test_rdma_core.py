# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The provider as built on Debian 12, under other releases of libibverbs and librdmacm."""

import re

import pytest

from harness.fetch import conda, kernels
from harness.guest.guest import Shell
from support import stock, verbs

pytestmark = [pytest.mark.matrix, pytest.mark.kernels(kernels.DEFAULT)]

# Between them they use each kind of object, both ways to post, and both kinds of event.
CASES = ("immediate/", "atomics/", "windows/", "regions/", "srq/", "cq/", "wr-calls/", "ud/")
LOADER = "ld-linux-x86-64.so.2"


@pytest.fixture
def use(pair, guest, monkeypatch):
    """Has verbs-test and the release's own programs run on the release's libraries."""
    def choose(programs, libraries, loader):
        provider = guest.read("/etc/libibverbs.d/zwarp.driver").split()[1]
        start = ["env", f"RDMAV_DRIVERS={provider}", loader, "--library-path", libraries]
        spawn = Shell.spawn

        def spawn_there(shell, command, **options):
            if command[0] == verbs.PROGRAM:
                command = [*start, *command]
            elif re.match("ibv_|rping", str(command[0])):
                command = [*start, programs / command[0], *command[1:]]
            return spawn(shell, command, **options)

        monkeypatch.setattr(Shell, "spawn", spawn_there)
        listing = guest.run([*start, "--list", verbs.PROGRAM]).stdout
        for name in ("libibverbs.so.1", "librdmacm.so.1"):
            assert f"{name} => {libraries / name} " in listing
        return (libraries / "libibverbs.so.1").resolve().name

    return choose


def check_all(pair, port):
    listing = pair.server.run(["ibv_devinfo", "-d", pair.server.device])
    assert re.search(r"transport:\s+iWARP", listing.stdout)
    assert "PORT_ACTIVE" in listing.stdout and listing.stderr == ""
    stock.rping(pair, port, pair.server.ipv4, count=5)
    stock.pingpong(pair, port + 1, "rc", 4096, "--events")
    verbs.run_cases(pair, *CASES, options=["--wr-calls"])


def test_debian_13(pair, port, use):
    system = kernels.debian_13().path
    libraries = system / "usr/lib/x86_64-linux-gnu"

    assert re.search(r"\.56\.\d+$", use(system / "usr/bin", libraries, libraries / LOADER))
    check_all(pair, port)


# 58 and 62 have the layouts of 57 and 63.
@pytest.mark.parametrize("release", [57, 59, 60, 61, 63, 64, 65])
def test_conda_forge(pair, port, use, release):
    prefix = conda.rdma_core(release)

    assert re.search(rf"\.{release}\.\d+$", use(prefix / "bin", prefix / "lib", f"/lib64/{LOADER}"))
    check_all(pair, port)
