# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the README says to do with a fresh clone, on a fresh Debian system. They test HEAD."""

import re
import shutil
from pathlib import Path

import pytest

from harness import host
from harness.fetch import roots
from harness.guest import network
from support import fresh

pytestmark = pytest.mark.matrix

CLONE = Path("/root/zwarp")
# The native tests mount a /proc in a user namespace, which the kernel allows only where a whole
# one is mounted. Parts of the root's own are covered, to keep packages from the host's settings.
WITH_A_WHOLE_PROC = ["sh", "-ec", 'mkdir -p /run/proc; mount -t proc proc /run/proc; eval "$0"']


def clone(root, tmp_path):
    host.output(["git", "clone", "--bare", "--no-local", host.REPO, tmp_path / "zwarp.git"])
    root.output(["git", "clone", f"file://{tmp_path}/zwarp.git", CLONE], shared=[tmp_path])


def test_make_install_outlives_the_clone(tmp_path):
    with fresh.server() as root:
        root.install("git")
        clone(root, tmp_path)
        (root.path / "etc/apt/apt.conf.d/yes").write_text('APT::Get::Assume-Yes "true";\n')
        # The commands ask for the running kernel, which outside a guest is the host's.
        release = fresh.kernel_of(root, "6.1").release
        commands = fresh.commands("Documentation/install.md", "make install")
        assert commands[-1] == fresh.commands("README.md", "make install")[0]
        for command in commands:
            root.output(["env", f"KVER={release}", f"MAKEFLAGS=-j{host.CPUS}", "sh", "-c",
                         command.replace("$(uname -r)", release)], cwd=CLONE)
        shutil.rmtree(root.path / CLONE.relative_to("/"))

        with fresh.booted(root, "6.1") as guest:
            pair = network.side_by_side(guest)
            for command in fresh.commands("README.md", "make install")[1:]:
                guest.run(command.replace("eth0", "veth0,veth1"), timeout=fresh.SECONDS)
            pair.server.device, pair.client.device = "zwarp0", "zwarp1"
            fresh.check_perftest(pair)
        fresh.check_listed_devices(root, "6.1")


def test_the_two_commands(tmp_path):
    """It takes as long as the default suite, and the downloads."""
    demo, test = fresh.commands("README.md", "scripts/demo")
    with roots.copy(roots.get("debian-12-git", "bookworm", ["git"])) as root:
        clone(root, tmp_path)

        shown = root.output([*WITH_A_WHOLE_PROC, demo], cwd=CLONE)
        assert re.findall(r"hca_id:\s+(\w+)\s+transport:\s+(\w+)", shown) == [
            ("zwarp0", "iWARP"), ("zwarp1", "iWARP"), ("zwarp0", "InfiniBand")]
        assert float(re.search(r"BW average.*\n *1048576 +\d+ +\S+ +(\S+)", shown)[1]) > 0
        assert root.output([*WITH_A_WHOLE_PROC, test], cwd=CLONE).splitlines()[-1] == "PASSED"
        assert root.output(["git", "status", "--porcelain"], cwd=CLONE) == ""
