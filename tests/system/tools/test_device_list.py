# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""How zwarp-devices reads its list. It runs in a sandbox, with a stand-in for rdma(8).

test_install.py has it make real devices.
"""

import pytest

from harness.guest import sandbox
from harness.guest.guest import Shell

LIST = "/etc/zwarp-devices.conf"

_RDMA = r"""#!/bin/sh
[ "$1" != -- ] || shift
case $2 in
add)
    case $5:$7 in
    zwarp:*) printf '%s %s\n' "$3" "$7" >>/run/made ;;
    zwarp_roce:tun0) echo 'error: Operation not supported' >&2; exit 255 ;;
    *) printf '%s %s as %s\n' "$3" "$7" "$5" >>/run/made ;;
    esac ;;
show) echo "link $3 state ACTIVE netdev eth0 " ;;
esac
"""
_MACHINE = """
ip link property add dev lo altname loop
mkdir /run/etc /run/bin
cp -a /etc/alternatives /run/etc || true
mount --bind /run/etc /etc
mount -t tmpfs none /sys/class
cd /sys/class
mkdir -p net/eth0 net/eth1 'net/a,b#c' net/tun0 net/roce infiniband/rxe0 infiniband/iw infiniband/ro
echo rxe >infiniband/rxe0/node_desc
echo zwarp software iWARP >infiniband/iw/node_desc
echo zwarp software RoCE >infiniband/ro/node_desc
cat >/run/bin/rdma
chmod +x /run/bin/rdma
"""


@pytest.fixture(scope="module")
def run_with():
    """Return a function that gives the finished command, and the devices that it has made."""
    def run_with(content, *words):
        shell.write(LIST, content)
        shell.write("/run/made", "")
        done = shell.run(["sh", "packaging/zwarp-devices.sh", *words], check=False,
                         env={"PATH": "/run/bin:/bin"})
        return done, shell.read("/run/made").splitlines()

    with sandbox.Sandbox() as box:
        shell = Shell(box)
        shell.run(["sh", "-ec", _MACHINE], input=_RDMA.encode())
        yield run_with


@pytest.mark.parametrize("content", [
    "left eth0\nRight eth1",
    "\ufeff# mine\r\n\r\n \tleft\t eth0 \t# first\r\nRight eth1\r\n",
    "# mine\rleft eth0\rRight eth1\r",
    "left\u00a0eth0\n\u00a0Right eth1\u00a0\n",
    "left eth0\r\r\n\ufeffRight eth1\n",
    b"# caf\xe9\nleft eth0\nRight eth1 #\n"])
def test_as_people_type_it(run_with, content):
    done, made = run_with(content)
    assert (done.status, done.stderr, made) == (0, "", ["left eth0", "Right eth1"])


@pytest.mark.parametrize("content", [
    "left eth0 roce\nright eth0 iwarp",
    "\ufeffleft\teth0\tRoCE \r\nright  eth0  iWARP # not roce\r\n",
    "left eth0\u00a0ROCE\u00a0# mine\rright eth0\r",
    "left eth0 zwarp_roce\nright eth0 Zwarp\n"])
def test_kind_of_link(run_with, content):
    done, made = run_with(content)
    assert (done.status, done.stderr, made) == (0, "", ["left eth0 as zwarp_roce", "right eth0"])


def test_two_words_always_make_an_iwarp_link(run_with):
    done, made = run_with("roce eth0\nzwarp_roce eth1 #roce\n"
                          "left roce\nt tun0 # roce\nlate iwarp\n")

    assert (done.status, made) == (0, ["roce eth0", "zwarp_roce eth1", "left roce", "t tun0"])
    assert "no interface iwarp now" in done.stderr


def test_devices_that_exist_are_left_alone(run_with):
    done, made = run_with("iw eth0\niw eth0 iwarp\nro eth0 roce\n")
    assert (done.status, done.stderr, made) == (0, "", [])


@pytest.mark.parametrize("line, cause", [
    ("zwarp0 eth0 rocev2", "roce or iwarp, as in"),
    ("zwarp0 eth0 type zwarp_roce", 'but found "zwarp0 eth0 type zwarp_roce"'),
    ("zwarp0 roce eth0", 'as in "zwarp0 eth0 roce"'),
    ("zwarp0 tun0 roce", 'write "zwarp0 tun0 iwarp"'),
    ("iw eth0 roce", "iw is an iWARP link now"),
    ("ro eth0", "ro is a RoCE link now"),
    ("rxe0 eth0 roce", "another driver"),
    ("zwarp0", 'but found "zwarp0"'),
    ("zwarp0 netdev eth0", 'but found "zwarp0 netdev eth0"'),
    ("zwarp0 eth0,eth1", "a line of its own"),
    ("zwarp0 eth0#first", "a space before its #"),
    ("zwarp0 netdev=eth0", "the name alone"),
    ("zwarp0 eth0:1", "the name alone"),
    ("zwarp0 ../net", "the name alone"),
    ('zwarp0 "eth0"', "the name alone"),
    ("zwarp0 eth0\u200b", "not printable ASCII"),
    ("zwarp0 sixteen_letters_", "at most 15 bytes"),
    ("zwarp0 ETH0", "but there is eth0; letter case"),
    ("zwarp0 loop", "is an altname"),
    ("eth0 zwarp0", "comes first"),
    ("zwarp%d eth0", "no %"),
    ("z" * 64 + " eth0", "at most 63 bytes"),
    ("rxe0 eth0", "another driver"),
    ("rxe0 eth1", "another interface")])
def test_line_that_cannot_be_used(run_with, line, cause):
    done, made = run_with(f"left eth0\n\n{line}\nright eth1\n")

    assert (done.status, made) == (1, ["left eth0", "right eth1"])
    [message] = done.stderr.splitlines()
    assert message.startswith(f"zwarp-devices: {LIST}, line 3: ") and cause in message


def test_mistake_is_reported_when_udev_names_the_interface(run_with):
    done, made = run_with("left eth0,eth1\nright eth1\n", "eth0")
    assert (done.status, made) == (1, []) and "line 1: " in done.stderr


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_is_named(run_with, encoding):
    done, made = run_with("\ufeffleft eth0\n".encode(encoding))
    assert (done.status, made) == (1, []) and "save it as UTF-8" in done.stderr


def test_unusual_lines_keep_their_meaning(run_with):
    done, made = run_with("later eth9\nodd a,b#c\n$(id), eth0\neth1 eth1\n")

    assert (done.status, made) == (0, ["odd a,b#c", "$(id), eth0", "eth1 eth1"])
    assert "no interface eth9 now" in done.stderr and "line 3: the punctuation" in done.stderr
