# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Other compilers and processors than the host's."""

import re

import pytest

from harness import host
from harness.fetch import kernels, roots

pytestmark = pytest.mark.matrix

USER_SPACE = ("bin/zwarp", "lib/libzwarp-rdmav34.so", "lib/libzwarp-sockets.so",
              "lib/zwarp/libzwarp-user.so")
PROCESSORS = {"amd64": ("x86_64-linux-gnu", "X86-64"), "arm64": ("aarch64-linux-gnu", "AArch64")}


@pytest.fixture(scope="module")
def debian_13():
    """A system that also compiles for arm64."""
    with roots.copy(kernels.debian_13()) as root:
        root.output(["dpkg", "--add-architecture", "arm64"])
        root.output(["apt-get", "update"])
        root.install("g++-aarch64-linux-gnu", "libibverbs-dev:arm64", "librdmacm-dev:arm64")
        yield root


def make(root, folder, *arguments):
    return root.output(["make", "-s", f"-j{host.CPUS}", f"BUILD={folder}", *arguments],
                       shared=[host.REPO, folder], cwd=host.REPO)


def processor_of(program):
    return re.search(r"Machine:.* (\S+)", host.output(["readelf", "--file-header", program]))[1]


@pytest.mark.parametrize("architecture", PROCESSORS)
def test_user_space_compiles(debian_13, tmp_path, architecture):
    triplet, processor = PROCESSORS[architecture]
    said = make(debian_13, tmp_path, "provider", "user", f"CC={triplet}-gcc", f"CXX={triplet}-g++")

    assert said == ""
    assert [processor_of(tmp_path / name) for name in USER_SPACE] == [processor] * len(USER_SPACE)


def test_module_compiles_for_arm64(debian_13, tmp_path):
    release = kernels.get(kernels.NEWEST).release.replace("amd64", "arm64")
    debian_13.install(f"linux-headers-{release}:arm64")
    said = make(debian_13, tmp_path, "module", f"KVER={release}", "KBUILD_FLAGS=W=1")

    module = tmp_path / "kmod" / release / "zwarp.ko"
    assert "warning" not in said.lower()
    assert processor_of(module) == "AArch64"
    assert host.output(["modinfo", "-F", "vermagic", module]).split()[0] == release
