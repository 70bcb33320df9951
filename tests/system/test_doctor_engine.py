# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp doctor on a machine without the module, where the user-level engine is all there is."""

import shutil
import subprocess

import pytest

from doctor import User, ids, parse
from harness import build, host
from harness.guest import Shell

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


@natively
def test_says_that_zwarp_run_works(user, pair, port):
    user.as_root("mount -t tmpfs none /sys/module")  # in case this machine has zwarp
    done = user.run([user.command, "doctor"], check=False)

    assert done.status == 1 and done.stdout.startswith("fault ") and "As root:" in done.stdout
    assert done.stdout.endswith("`zwarp run -- PROGRAM` works without the module, with zwarp0\n")
    assert ids(User(pair.client, user.command, uid=None).is_well()) == ["engine"]
    assert_engine_works(user, pair, port)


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
