# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp doctor with the module loaded: each fault is made, and mended by the advice given."""

import shlex
from pathlib import Path

import pytest

from harness import host
from harness.fetch import conda
from support.doctor import User, ids, parse, with_state
from support.stock import long

DRIVER_FILE = "/etc/libibverbs.d/zwarp.driver"
LIBIBVERBS = Path("/usr/lib/x86_64-linux-gnu/libibverbs.so.1")
PROVIDER = LIBIBVERBS.parent / "libibverbs/libzwarp-rdmav34.so"
UVERBS = "/dev/infiniband/uverbs1"  # the client's
RDMA_CM = "/dev/infiniband/rdma_cm"


@pytest.fixture
def user(pair):
    """Nobody, on the client's side, with what `make install` puts on a machine."""
    user = User(pair.client)
    user.variables = {"ADDRESS": f"{pair.client.ipv4}/24", "SOURCE": str(host.REPO)}
    return user


@pytest.fixture
def cure(user, pair, port):
    def cure(id, *words, rping="rping"):
        assert not user.can_ping(pair.server, port, rping)
        finding = user.complaint(id)
        assert all(word in finding["message"] for word in words), finding
        user.obey(finding)
        user.is_well()
        assert user.can_ping(pair.server, port + 1, rping)
        return finding
    return cure


def keep(guest, *paths):
    """Put these files back as they are when the test ends."""
    archive = "/run/kept.tar"
    guest.run(["tar", "-cPf", archive, *paths])
    guest.undo.callback(guest.run, f"rm -rf {shlex.join(map(str, paths))}; tar -xpPf {archive}")


def provider_files(guest):
    return [PROVIDER.parent / name for name in guest.listdir(PROVIDER.parent) if "zwarp" in name]


def test_sound_machine(user, pair):
    done = user.run("zwarp doctor")

    assert [line.split()[0] for line in done.stdout.splitlines() if line[0] != " "] == [
        *["ok"] * 7, "warning", "ok"]
    assert f"zwarp1 is on veth1, which is up at {pair.client.ipv4}" in done.stdout
    assert f"loads {PROVIDER} and opens zwarp1" in done.stdout
    assert f"rdma_cm binds {pair.client.ipv4} to zwarp1" in done.stdout
    assert "8192 KiB" in done.stdout
    findings = User(pair.client, uid=None).consult("--engine", "kernel")
    assert with_state(findings, "ok") == findings and "engine" not in ids(findings)


def test_container_with_only_the_user_level_engine(pair):
    """Its host has the module, and has not passed it in."""
    hide = "; ".join(f"mount -t tmpfs none {folder}"
                     for folder in ("/dev/infiniband", "/lib/modules", "/etc/libibverbs.d"))
    done = pair.client.run(["unshare", "--mount", "sh", "-ec", f"{hide}; zwarp doctor --json"])
    findings = parse(done.stdout)

    assert "node-missing" in ids(with_state(findings, "warning"))
    assert "engine" in ids(with_state(findings, "ok"))


@pytest.mark.long
@pytest.mark.parametrize("on_demand", [False, True])
def test_rdma_ucm_not_loaded(user, pair, guest, port, cure, on_demand):
    guest.run(["rmmod", "rdma_ucm"])
    guest.undo.callback(guest.run, ["modprobe", "rdma_ucm"])
    if not on_demand:
        guest.sysctl("kernel.modprobe", "\n")
        cure("stack-not-loaded")
        return
    assert "stack-not-loaded" in ids(with_state(user.is_well(), "warning"))
    assert "rdma_ucm" not in guest.read("/proc/modules"), "asking has loaded it"
    assert user.can_ping(pair.server, port)
    assert "stack" in ids(user.is_well())


@pytest.mark.long_in_guests
def test_no_device(pair, cure):
    """The name of the interface is neither UTF-8 nor safe in a shell."""
    name = r"""$(printf 'a\351\001"$(x)\\'\'';')"""
    rename = "ip link set {0} down; ip link set {0} name {1}; ip link set {1} up"
    pair.client.run("rdma link delete zwarp1; " + rename.format("veth1", f'"{name}"'))
    pair.client.guest.undo.callback(restore_link, pair.client)
    pair.client.guest.undo.callback(pair.client.run, rename.format(f'"{name}"', "veth1"))

    cure("device-missing", "only zwarp0 in others")
    assert r"""a\xe9\x01"$(x)\';,""" in User(pair.client).run("zwarp doctor").stdout


def restore_link(node):
    """Without a link-local address, rdma_cm could not ask for an IPv6 neighbour.

    It is the one that Linux would give it, so that later tests find no extra GID.
    """
    mac = bytes.fromhex(node.run(f"ip -brief link show {node.netdev}").stdout.split()[2]
                        .replace(":", ""))
    eui64 = bytes([mac[0] ^ 2]) + mac[1:3] + b"\xff\xfe" + mac[3:]
    node.ip(f"link set {node.netdev} up", f"address replace {node.ipv4}/24 dev {node.netdev}",
            *(f"address replace {address}/64 dev {node.netdev} nodad"
              for address in (node.ipv6, f"fe80::{eui64.hex(':', 2)}")))


@pytest.mark.parametrize("command, id, words", [
    ("link set veth1 down", "link-down", "veth1, which is down"),
    long("address flush dev veth1 scope global", "link-no-address", "link-local"),
    long("address flush dev veth1", "link-no-address", "has no address"),
])
@pytest.mark.long_in_guests
def test_link(pair, guest, cure, command, id, words):
    guest.undo.callback(restore_link, pair.client)
    pair.client.ip(command)
    cure(id, words)


@pytest.mark.long
@pytest.mark.networks("namespaces", "side_by_side")
def test_no_carrier(user, pair, guest, port):
    guest.undo.callback(restore_link, pair.server)
    pair.server.ip("link set veth0 down")
    [finding] = [each for each in user.consult() if each["id"] == "link-no-carrier"]
    if pair.server.netns:
        assert finding["fix"] == [] and "other end" in finding["note"]
        pair.server.ip("link set veth0 up")
    else:
        user.obey(finding)
        pair.server.ip(f"route add {pair.client.ipv4} dev veth0 src {pair.server.ipv4} table 100")
        guest.undo.callback(pair.server.ip, f"route replace {pair.client.ipv6} dev veth0 table 100")
    user.is_well()
    assert user.can_ping(pair.server, port)


@pytest.mark.parametrize("damage, id", [
    (f"chmod 600 {RDMA_CM}", "node-denied"),
    long(f"chmod 644 {UVERBS}", "node-denied"),
    long(f"rm {UVERBS}", "node-missing"),
    long(f"rm {RDMA_CM}", "node-missing"),
    long(f"rm {UVERBS}; mknod -m 666 {UVERBS} c 1 3", "node-missing"),
])
@pytest.mark.long_in_guests
def test_character_device(guest, cure, damage, id):
    keep(guest, RDMA_CM)
    guest.undo.callback(guest.run, ["rm", "-f", UVERBS])  # the kernel removes only its own
    guest.run(damage)
    cure(id, UVERBS if UVERBS in damage else RDMA_CM)


@pytest.mark.long
def test_closed_folder(user, pair, guest, port):
    guest.undo.callback(guest.run, "chmod 755 /dev/infiniband")
    guest.run("chmod 700 /dev/infiniband")
    faults = with_state(user.consult(), "fault")

    assert set(ids(faults)) == {"node-denied"} and not user.can_ping(pair.server, port)
    user.obey(faults[0])
    user.is_well()
    assert user.can_ping(pair.server, port + 1)


@pytest.mark.long
def test_device_given_to_a_group(user, guest, cure):
    keep(guest, RDMA_CM, "/etc/group", "/etc/gshadow")
    guest.run(f"chgrp staff {RDMA_CM}; chmod 660 {RDMA_CM}")
    user.name, user.options["user"] = "nobody", None

    cure("node-denied", "0660")
    assert guest.run(["stat", "-c", "%a", RDMA_CM]).stdout == "660\n"


@pytest.mark.long
def test_device_forbidden_by_a_cgroup(user, pair, guest, port):
    jail = "/run/devices/jail"
    guest.undo.callback(guest.run, f"rmdir {jail}; umount /run/devices")
    guest.run(f"mkdir -p /run/devices; mount -t cgroup -o devices none /run/devices; mkdir {jail}; "
              f"chmod 666 {jail}/tasks; echo 'c 231:* rw' >{jail}/devices.deny")
    user.settings.append(f"echo $$ >{jail}/tasks")

    assert "--device" in user.complaint("node-blocked")["note"]
    assert not user.can_ping(pair.server, port)
    guest.write(f"{jail}/devices.allow", "c 231:* rw")
    user.is_well()
    assert user.can_ping(pair.server, port + 1)


def allow_logins(user, guest, limits):
    keep(guest, "/etc/security/limits.d")
    guest.write("/etc/security/limits.d/site.conf", limits)
    user.name, user.options["user"] = "nobody", None


@pytest.mark.long
def test_hard_memlock_limit(user, guest, cure):
    allow_logins(user, guest, "* - memlock 64\n")
    cure("memlock-low", "64 KiB")
    assert "memlock" in ids(user.is_well())


@pytest.mark.long
def test_soft_memlock_limit(user, guest, cure):
    allow_logins(user, guest, "* soft memlock 64\n* hard memlock 1000000\n")
    assert not cure("memlock-low")["fix"][0]["root"]


@pytest.mark.parametrize("damage, id", [
    long(f"rm {DRIVER_FILE}", "provider-not-registered"),
    long(f"chmod 600 {DRIVER_FILE}", "provider-not-registered"),
    long(f"echo driver /opt/gone/libzwarp >{DRIVER_FILE}", "provider-missing"),
    long(f"sed -i 's/$/\\r/' {DRIVER_FILE}", "provider-missing"),
    long(f"rm {PROVIDER.parent}/libzwarp-*", "provider-missing"),
    long(f"cd {PROVIDER.parent}; mv {PROVIDER.name} libzwarp-rdmav57.so", "provider-abi-link"),
    long(f"truncate -s 100 {PROVIDER}", "provider-unusable"),
    long(f"chmod 600 {PROVIDER}", "provider-unusable"),
])
def test_provider(guest, cure, damage, id):
    keep(guest, DRIVER_FILE, *provider_files(guest))
    guest.run(damage)
    cure(id)


@pytest.mark.long
def test_provider_of_a_build_tree(user, guest, cure):
    keep(guest, DRIVER_FILE)
    guest.run(["rm", DRIVER_FILE])
    # As root, since the checkout may be closed to others.
    user.command, user.options["user"] = str(host.BUILD / "bin/zwarp"), None
    assert "RDMAV_DRIVERS" in cure("provider-not-registered")["fix"][0]["command"]


def make_environment(guest, user, *changes):
    """Like conda's: the user's own, with a libibverbs that has its folder written into it."""
    library = LIBIBVERBS.read_bytes().replace(b"/etc/libibverbs.d", b"/run/libibverbs.d")
    for old, new in changes:
        assert old in library
        library = library.replace(old, new)
    guest.undo.callback(guest.run, "rm -r /run/env /run/libibverbs.d")
    guest.run(f"install -d -o {host.NOBODY} /run/env/lib /run/libibverbs.d")
    guest.write("/run/env/lib/libibverbs.so.1", library)
    guest.write("/run/env/rping", '#!/bin/sh\nLD_LIBRARY_PATH=/run/env/lib exec rping "$@"\n')
    guest.run("chmod 755 /run/env/rping")
    user.settings.append("export CONDA_PREFIX=/run/env")


@pytest.mark.long
def test_environment_with_its_own_libibverbs(user, guest, cure):
    make_environment(guest, user)
    finding = cure("provider-not-registered", "/run/env/lib/", rping="/run/env/rping")
    assert not finding["fix"][0]["root"]


@pytest.mark.long
def test_libibverbs_newer_than_the_provider(user, guest):
    make_environment(guest, user, (b"rdmav34", b"rdmav99"), (b"_driver_34", b"_driver_99"))
    user.obey(user.complaint("provider-not-registered"))

    finding = user.complaint("provider-unusable")
    assert "private ABI is unknown" in finding["message"] and "no older" in finding["note"]


@pytest.fixture
def prefix():
    """It is made before a guest looks for it."""
    return conda.rdma_core(65)


@pytest.mark.matrix
def test_conda(prefix, user, guest, cure):
    links = [path for path in provider_files(guest) if path != PROVIDER]
    keep(guest, *links)
    guest.undo.callback(guest.run, ["rm", "-f", prefix / "etc/libibverbs.d/zwarp.driver"])
    guest.run(["rm", *links])
    user.options["user"] = None
    user.settings.append(f"export CONDA_PREFIX={shlex.quote(str(prefix))}")

    user.obey(user.complaint("provider-not-registered"))
    cure("provider-abi-link", str(prefix), rping=prefix / "bin/rping")


@pytest.mark.long
@pytest.mark.networks("untouched")
def test_libibverbs_missing(user, guest, cure):
    """apt's only source is a folder with that package."""
    archive = guest.shared / "archive"
    archive.mkdir()
    host.output(["apt-get", "download", "libibverbs1"], cwd=archive)
    (archive / "Packages").write_text(host.output(["dpkg-scanpackages", "."], cwd=archive))
    (archive / "sources.list").write_text(f"deb [trusted=yes] file:{archive} ./\n")
    guest.write("/etc/apt/apt.conf.d/zz-test", f"""
        Dir::Etc::SourceList "{archive}/sources.list"; Dir::Etc::SourceParts "/none";
        Dir::State::Lists "/run/lists"; APT::Sandbox::User "root"; APT::Get::Assume-Yes "true";""")
    guest.run(f"mkdir -p /run/lists/partial; apt-get update; rm {LIBIBVERBS}*", timeout=300)
    cure("libibverbs-missing")
