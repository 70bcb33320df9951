# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`make deb`, and its packages on a Debian system that has never seen the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import host
from harness.fetch import packages, roots
from harness.guest import network
from support import fresh

pytestmark = pytest.mark.matrix

NAMES = ["libzwarp-dev", "zwarp-dkms", "zwarp-provider", "zwarp-tools"]
NEEDS = {"build-essential": "", "debhelper": "dh", "dh-dkms": "dh_dkms", "lintian": "lintian"}
SECOND_KERNEL = ["linux-image-6.12-amd64", "linux-headers-6.12-amd64"]
# What apt and dpkg note of their own work.
BOOKKEEPING = re.compile(r"var/(log|cache|lib/apt|lib/dpkg)/")
AS_NOBODY = ["setpriv", f"--reuid={host.NOBODY}", f"--regid={host.NOBODY}", "--clear-groups"]


def paths(folder):
    return set(host.output(["find", folder, "-mindepth", "1", "-printf", "%P\n"]).splitlines())


def files_of(root):
    return {path for path in paths(root.path) if not BOOKKEEPING.match(path)}


def install(root, debs, *names):
    for name in names:
        [deb] = debs.glob(f"{name}_*.deb")
        shutil.copy(deb, root.path / f"var/cache/{name}.deb")
    root.install(*(f"/var/cache/{name}.deb" for name in names))


def built_for(root):
    return set(re.findall(r"(?m)^zwarp/[\d.]+, (\S+), x86_64: installed$",
                          root.output(["dkms", "status"])))


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    """The folder of packages that an ordinary user's `make deb` fills, in a copy of the sources."""
    packages.require(NEEDS)
    source = tmp_path_factory.mktemp("packages") / "zwarp"
    shutil.copytree(host.REPO, source, ignore=shutil.ignore_patterns("build", ".*", "__pycache__"))
    host.output(["chown", "-R", host.NOBODY, source])
    before = paths(source)

    # That user cannot reach pytest's folders by their own paths.
    host.output(["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /mnt && cd /mnt && "$@"',
                 source, *AS_NOBODY, "env", "HOME=/nonexistent", "make", "deb"])

    assert paths(source) ^ before == {"build", "build/deb", *(
        f"build/deb/{path}" for path in paths(source / "build/deb"))}
    return source / "build/deb"


@pytest.fixture(scope="module")
def installed(debs):
    """A server with all the packages, and the files that it had before them."""
    with fresh.server() as root:
        before = files_of(root)
        install(root, debs, *NAMES)
        yield root, before


def test_lintian_finds_nothing(debs):
    assert sorted(deb.name.split("_")[0] for deb in debs.glob("*.deb")) == NAMES
    host.output(["lintian", "--fail-on", "error,warning", *debs.glob("*.changes")])


def test_a_missing_build_dependency_is_named():
    with fresh.server() as root:
        root.install("make", "dpkg-dev")
        done = subprocess.run(root.command(["make", "deb"], [host.REPO], host.REPO),
                              capture_output=True, text=True)

    assert done.returncode != 0
    assert re.search(r"Unmet build dependencies: .*dh-dkms.*librdmacm-dev", done.stderr)


def test_the_manual_is_shipped(installed):
    shipped = {Path(path).name.removesuffix(".gz") for path in installed[0].output(
        ["dpkg-query", "--listfiles", *NAMES]).splitlines()}

    for pattern in ("*.md", "man/*", "examples/*"):
        wanted = {path.name for path in (host.REPO / "Documentation").glob(pattern)}
        assert wanted and wanted <= shipped
    assert "CHANGELOG.md" in shipped


def test_adding_a_link_loads_all_that_it_needs(installed):
    root = installed[0]
    assert built_for(root) == {fresh.kernel_of(root, "6.1").release}

    with fresh.booted(root, "6.1") as guest:
        pair = network.side_by_side(guest)
        fresh.settle(guest)
        assert not re.search(r"(?m)^(zwarp|ib_core) ", guest.read("/proc/modules"))
        sockets = guest.run(["ss", "-Htua"]).stdout

        for node in pair:
            node.device = f"zwarp{node.index}"
            node.run(["rdma", "link", "add", node.device, "type", "zwarp", "netdev", node.netdev])

        assert {"rdma_cm", "uverbs0", "uverbs1"} <= set(guest.listdir("/dev/infiniband"))
        assert guest.run(["ss", "-Htua"]).stdout == sockets
        fresh.check_perftest(pair)


def test_devices_return_on_each_kernel_and_purging_leaves_nothing(installed):
    before = installed[1]
    with roots.copy(installed[0]) as root:
        fresh.check_listed_devices(root, "6.1")

        root.add_security_archive("bookworm")
        root.install(*SECOND_KERNEL)
        assert built_for(root) == {fresh.kernel_of(root, series).release
                                   for series in ("6.1", "6.12")}
        fresh.check_listed_devices(root, "6.12")

        root.output(["apt-get", "purge", "-y", *NAMES])
        assert [path for path in files_of(root) if "zwarp" in path] == []
        for index in root.path.glob("usr/lib/modules/*/modules.*"):
            assert b"zwarp" not in index.read_bytes()
        release = fresh.kernel_of(root, "6.12").release
        root.output(["apt-get", "purge", "-y", "--autoremove",
                     "-o", "APT::AutoRemove::RecommendsImportant=false",
                     "-o", "APT::AutoRemove::SuggestsImportant=false",
                     *SECOND_KERNEL, f"linux-image-{release}", f"linux-headers-{release}"])
        assert files_of(root) ^ before == {"etc/apt/sources.list.d/security.list"}


def test_the_tools_work_alone_and_programs_build_with_pkg_config(debs):
    def converse(server, client):
        """The client is tried until the server is up."""
        script = (f"ip link set lo up; {server} & for try in $(seq 300); do {client} && break; "
                  "sleep 1; done; wait $!")
        return root.output(["unshare", "--net", "timeout", 600, "sh", "-ec", script])

    with fresh.server() as root:
        install(root, debs, "zwarp-tools")
        root.install("iproute2")
        assert not root.path.joinpath("usr/sbin/dkms").exists()
        assert not list(root.path.glob("usr/lib/*/libibverbs/libzwarp*"))
        write = "zwarp run -- ib_write_bw -F -n 100"
        assert re.search(r"(?m)^ *65536 +100 ", converse(write, f"{write} 127.0.0.1"))

        install(root, debs, "libzwarp-dev")
        root.install("g++", "pkgconf")
        root.output(["sh", "-ec", *fresh.commands("Documentation/install.md", "g++")])
        data = os.urandom(1 << 20)
        (root.path / "sent").write_bytes(data)
        said = converse("zwarp run -- /copy read receive 127.0.0.1 7000 /received",
                        "zwarp run -- /copy read send 127.0.0.1 7000 /sent")
        assert f"{len(data)} bytes sent over iWARP" in said
        assert (root.path / "received").read_bytes() == data
