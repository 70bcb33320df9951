# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The kernel's SMC sockets, which use TCP without a word unless both ends have a RoCE link."""

import sys

import pytest

from harness.fetch import kernels
from harness.guest import drivers
from support import cuts, storage

# Debian builds its newest kernel without SMC.
pytestmark = [pytest.mark.kernels(*kernels.SERIES), pytest.mark.long,
              pytest.mark.networks("side_by_side", "two_guests")]

PEER = [sys.executable, "-I", "-S", "tests/system/support/smc_peer.py"]
BYTES = 8 << 20
HANDSHAKE = 1000  # at most this much goes over TCP
ACCEPT_V1 = 68  # the server's part of it, in version 1


@pytest.fixture(autouse=True)
def smc(pair):
    """Its link groups outlive their sockets by ten minutes."""
    for guest in pair.guests:
        guest.run(["modprobe", "smc"])
    yield
    for guest in pair.guests:
        guest.stop_processes()
        guest.until("end to SMC's sockets",
                    lambda: guest.read("/sys/module/smc/refcnt") == "0\n")
        guest.run(["rmmod", "smc"])
    storage.delete_devices(pair)


def start(pair, port, size):
    server = pair.server.spawn([*PEER, "echo", pair.server.ipv4, port])
    server.expect("^listening$")
    client = pair.client.spawn([*PEER, "call", pair.server.ipv4, port, size])
    client.expect("^flowing$")
    return server, client


def echo(pair, port):
    """Return the bytes that each end received by TCP."""
    return [int(end.wait(120).expect(rf"^received {BYTES} by_tcp (\d+)$")[1])
            for end in start(pair, port, BYTES)]


def expect_rdma(pair, port, version=1):
    with storage.carrying(pair, BYTES):
        by_tcp = echo(pair, port)
    assert max(by_tcp) < HANDSHAKE
    assert (by_tcp[1] == ACCEPT_V1) == (version == 1)


@pytest.mark.roce(only=True)
@pytest.mark.parametrize("version, buffers", [(1, "physical"), (1, "virtual"), (2, "physical")])
def test_echo(pair, port, version, buffers):
    """Its peer Writes to a buffer's DMA address, or to its virtual one."""
    for guest in pair.guests:
        guest.write("/proc/sys/net/smc/smcr_buf_type", int(buffers == "virtual"))
        if version == 2:
            guest.run([*PEER, "name", "ZWARP"])
    expect_rdma(pair, port, version)
    expect_rdma(pair, port + 1, version)  # on the first one's link group and buffers
    storage.expect_no_errors(pair)


@pytest.mark.networks("side_by_side")
def test_it_falls_back_on_an_iwarp_link(pair, port):
    assert min(echo(pair, port)) >= BYTES
    assert [node.counter("rx_placed_bytes") for node in pair] == [0, 0]


def start_endless(pair, port):
    """SMC connects by hand, so an end with no request outstanding learns from its own probes."""
    for guest in pair.guests:
        guest.write("/proc/sys/net/smc/smcr_testlink_time", guest.kernel.slowdown)
    return start(pair, port, 1 << 40)


def expect_failure(server, client):
    assert client.wait(15, check=False).status == 1 and "differs" not in client.stderr, client
    server.wait(15, check=False)


@pytest.mark.roce(only=True)
@pytest.mark.parametrize("cut", [cuts.link_down, cuts.silence, cuts.reset])
def test_a_cut_ends_the_stream(pair, port, cut):
    ends = start_endless(pair, port)
    with cut(pair, pair.client):
        expect_failure(*ends)
    expect_rdma(pair, port + 1)


@pytest.mark.roce(only=True)
@pytest.mark.parametrize("end", ["client", "server"])
def test_removal_ends_the_stream(pair, port, end):
    node = getattr(pair, end)
    ends = start_endless(pair, port)
    node.run(["rdma", "link", "delete", node.device], timeout=15)
    expect_failure(*ends)
    drivers.attach(node, node.driver)
    expect_rdma(pair, port + 1)
