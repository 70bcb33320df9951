# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs verbs-test (tests/verbs) on the nodes of a pair."""

import contextlib

import pytest

from harness import drivers
from harness.sandbox import Sandbox

PROGRAM = "build/tests/verbs/verbs-test"

# Beyond the program's own patience, so that it gets to say what it was waiting for.
TIMEOUT = 900

SANITIZED = [pytest.param(name, marks=pytest.mark.long) for name in ("native_asan", "native_tsan")]

# The program is both ends, and the user-level engine serves one network namespace.
both_engines = pytest.mark.user_level("side_by_side", sanitized=SANITIZED)


def expect_all_passed(process):
    print(process.output)
    process.expect(r"^all \d+ cases passed$")


def start_cases(pair, *prefixes, options=(), family="ipv4", stdin="none"):
    """Start cases whose active end is the client."""
    server, client = pair
    return server.guest.spawn([PROGRAM, "--active", client.place(family),
                               "--passive", server.place(family), *options, *prefixes],
                              stdin=stdin)


def run_cases(pair, *prefixes, **settings):
    """Run cases that must all pass."""
    expect_all_passed(start_cases(pair, *prefixes, **settings).wait(TIMEOUT))


@contextlib.contextmanager
def expect_in_log(guest, words):
    """Check that the kernel, or the user-level engine, logs these words meanwhile."""
    def count():
        log = guest.log() if isinstance(guest, Sandbox) else guest.run(["dmesg"]).stdout
        return log.count(words)

    before = count()
    yield
    assert count() > before, f"the log does not say {words!r}"


def start_stream(pair, port, rounds=0):
    """Start both ends of a stream, and return their processes as (server, client)."""
    server, client = pair
    common = ["--passive", server.ipv4, "--port", port, "--rounds", rounds, "stream"]
    listener = server.spawn([PROGRAM, *common])
    listener.expect("^listening$", TIMEOUT)
    return listener, client.spawn([PROGRAM, "--active", client.ipv4, *common])


def run_stream(pair, port, rounds):
    for process in start_stream(pair, port, rounds):
        process.wait(TIMEOUT).expect(r"^verified [1-9]\d* bytes$")


def lose_packets(pair):
    """Lose about one packet in a hundred, each way. Outside a guest, only those of IPv4."""
    if not isinstance(pair.server.guest, Sandbox):
        for node in pair:
            node.netem("loss 1% delay 1ms")
        return
    # This machine's kernel may have neither netem nor an action that drops. So packets are
    # picked by their IP identification, and sent down a link that leads nowhere.
    for node in pair:
        drain = f"drain{node.index}"
        node.ip(f"link add {drain} type veth peer {drain}end", f"link set {drain} up",
                f"link set {drain}end up")
        node.run(["tc", "-batch", "-"], input=(
            f"qdisc add dev {node.netdev} ingress\n"
            f"filter add dev {node.netdev} ingress protocol ip u32 match u16 1 0x7f at 4 "
            f"action mirred egress redirect dev {drain}\n").encode())


def use_large_plain_frames(pair):
    """Make each end a plain peer of the other, with frames of more than a page."""
    for node in pair:
        drivers.set_parameters(node.guest, strict=1)
        node.set_mtu(9000)
