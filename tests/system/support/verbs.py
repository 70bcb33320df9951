# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs verbs-test (tests/verbs) on the nodes of a pair."""

import contextlib
import sys

import pytest

from harness.guest import drivers, network
from harness.guest.sandbox import Sandbox

PROGRAM = network.VERBS_TEST
MIB = 1 << 20
# What each end of its stream takes in a round: a Write, a Read and a Send.
ROUND_BYTES = (1 << 20) + (64 * 1024 + 1) + (128 * 1024 + 3)

# Beyond the program's own patience, so that it gets to say what it was waiting for.
TIMEOUT = 900

SANITIZED = [pytest.param(name, marks=pytest.mark.long) for name in ("native_asan", "native_tsan")]

# The program is both ends, and the user-level engine serves one network namespace.
both_engines = pytest.mark.user_level("side_by_side", sanitized=SANITIZED)

# Prints the M bit of the first MPA request, and of the reply.
_WATCH_START_UP = """
import _socket as s, sys
wire = s.socket(s.AF_PACKET, s.SOCK_RAW, s.htons(3))
wire.bind((sys.argv[1], 3))
print("ready")
for key in (b"MPA ID Req Frame", b"MPA ID Rep Frame"):
    while not (rest := wire.recv(2048).partition(key)[2]):
        pass
    print(bool(rest[0] & 0x80))
"""


def expect_all_passed(process):
    print(process.output)
    process.expect(r"^all \d+ cases passed$")


def start_cases(pair, *prefixes, options=(), family="ipv4", stdin="none"):
    """Start cases whose active end is the client."""
    return pair.server.guest.spawn(pair.verbs_test(*options, *prefixes, family=family), stdin=stdin)


def run_cases(pair, *prefixes, **settings):
    """Run cases that must all pass."""
    expect_all_passed(start_cases(pair, *prefixes, **settings).wait(TIMEOUT))


def start_until_ready(pair, case, *options):
    """Start a case that waits for the test to act."""
    process = start_cases(pair, case, options=options, stdin="pipe")
    await_cue(process, "ready", TIMEOUT)
    return process


def await_cue(process, word, timeout):
    process.expect(rf"\[{word}\]", timeout)


def finish(process):
    process.close_input()
    expect_all_passed(process.wait(TIMEOUT))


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
    for node in pair:
        node.lose_packets()


def use_large_plain_frames(pair):
    """Make each end a plain peer of the other, with frames of more than a page."""
    for node in pair:
        drivers.set_parameters(node.guest, strict=1)
        node.set_mtu(9000)


def check_data(pair, crc, max_size=64 * MIB, also=(), family="ipv4", options=()):
    # Packet by packet, the debug kernel moves under 1 MiB a second.
    if pair.client.impaired and pair.client.guest.kernel.instrumented:
        max_size = MIB
    drivers.set_parameters(pair.server.guest, crc=crc)
    before = pair.server.link_bytes()
    run_cases(pair, "data/", *also, options=["--max-size", max_size, *options], family=family)
    assert pair.server.link_bytes() - before > 3 * max_size, "the traffic avoided the link"
    for node in pair:
        counters = node.counters()
        assert counters["crc_errors"] == counters["terminates_sent"] == 0


@contextlib.contextmanager
def expect_markers(pair):
    """Both ends of the first connection that is made meanwhile must ask for markers."""
    server = pair.server
    watcher = server.spawn([sys.executable, "-I", "-S", "-u", "-c", _WATCH_START_UP, server.netdev])
    watcher.expect("^ready$")
    yield
    assert watcher.wait().stdout.split() == ["ready", "True", "True"]
