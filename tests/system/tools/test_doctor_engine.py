# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp doctor on a machine without the module, where the user-level engine is all there is."""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness import build, host
from harness.guest.guest import Shell
from support.doctor import User, ids, parse, with_state

USER = ["--engine", "user"]


def natively(test):
    return pytest.mark.kernels()(pytest.mark.user_level("loopback")(test))


@pytest.fixture
def user(pair, guest):
    """Outside `zwarp run`, unlike a sandbox's other programs."""
    return User(Shell(guest), guest.checkout / "build/bin/zwarp", uid=None)


def assert_engine_works(user, pair, port):
    assert ids(user.is_well(*USER)) == ["engine"]
    rping = [user.command, "run", *USER, "rping", "-V", "-v", "-C", 3, "-p", port,
             "-a", "127.0.0.1"]
    pair.server.wait_for_listener(port, user.spawn([*rping, "-s"]))
    assert user.run([*rping, "-c"]).stdout.count("ping data: rdma-ping-") == 3


@pytest.fixture
def tree(user):
    """A source tree after `make user`, on a machine with no other part of zwarp."""
    user.as_root(f"""set -e
        for folder in /sys/module /lib/modules /usr/src /etc/libibverbs.d; do
            [ ! -d $folder ] || mount -t tmpfs none $folder
        done
        mkdir -p /run/tree/kmod /run/tree/build/bin; cd /run/tree; touch kmod/Kbuild
        cp "{user.command}" build/bin; ln -s "{Path(user.command).parents[1]}/lib" build""")
    user.command = "/run/tree/build/bin/zwarp"
    return "/run/tree"


@natively
def test_says_that_zwarp_run_works(user, tree, pair, port):
    done = user.run([user.command, "doctor"])

    assert done.stdout.startswith("warning ") and "As root:" in done.stdout
    assert done.stdout.endswith("`zwarp run -- PROGRAM` works without the module, with zwarp0\n")
    assert ids(User(pair.client, user.command, uid=None).is_well()) == ["engine"]
    assert_engine_works(user, pair, port)


@natively
def test_absent_module_is_a_fault_only_where_it_is_wanted(user, tree):
    def faults(*words):
        return ids(with_state(user.consult(*words), "fault"))

    assert faults("--engine", "kernel") == ["module-missing"]
    for wish, found in [("ZWARP_CRC=2", ["module-missing", "engine-setting"]),
                        ("RDMAV_DRIVERS=/opt/libzwarp", ["module-missing"])]:
        user.settings = [f"export {wish}"]
        assert faults() == found
    user.settings = []

    user.run(f"install -D /dev/null {tree}/build/kmod/0.0-guest/zwarp.ko")
    assert ids(user.is_well()) == ["module-other-kernel", "engine"]
    user.run(f"install -D /dev/null {tree}/build/kmod/$(uname -r)/zwarp.ko")
    assert faults() == ["module-other-kernel"]


@natively
@pytest.mark.parametrize("setting", ["ZWARP_CRC=2", "ZWARP_NETDEV=gone0", "ZWARP_COUNTERS=/gone"])
def test_bad_setting(user, pair, port, setting):
    user.settings.append(f"export {setting}")
    user.obey(user.complaint("engine-setting", *USER))
    assert_engine_works(user, pair, port)


@natively
def test_no_interface(user, pair, port):
    pair.client.ip("link set lo down")
    user.obey(user.complaint("engine-no-device", *USER))
    assert_engine_works(user, pair, port)


def test_missing_engine_under_a_prefix_of_any_bytes(tmp_path):
    def consult():
        done = subprocess.run([prefix / "bin/zwarp", "doctor", "--json", *USER],
                              capture_output=True, env={"ZWARP_NETDEV": "lo"})
        return parse(done.stdout.decode())[0]

    prefix = tmp_path / "caf\u00e9 \udce9\x01\"\\ \udced\udca0\udc80"
    build.make("user")
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(host.BUILD / "bin/zwarp", prefix / "bin")
    finding = consult()

    assert finding["id"] == "engine-missing"
    assert "caf\u00e9 \\xe9" in finding["message"] and "\\xed\\xa0\\x80" in finding["message"]
    subprocess.run(["sh", "-c", finding["fix"][0]["command"]], check=True, capture_output=True,
                   env={"PATH": host.SYSTEM_PATH, "SOURCE": str(host.REPO)})
    assert consult()["state"] == "ok"
    listing = subprocess.run([prefix / "bin/zwarp", "run", *USER, "ibv_devices"],
                             env={"PATH": host.SYSTEM_PATH, "ZWARP_NETDEV": "lo"},
                             capture_output=True)
    assert b"zwarp0" in listing.stdout
