# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""librdmacm's own programs. Their exit status says little, so their output is read."""

import random

import pytest

from support import stock, verbs

pytestmark = stock.mainly_one_guest

# Told that it is on InfiniBand, librdmacm disconnects by way of ERR, and rsockets use immediates.
both_transports = pytest.mark.parametrize("env", [{}, stock.AS_INFINIBAND], ids=["iwarp", "as_ib"])


@stock.both_engines
@pytest.mark.parametrize("family, wildcard", [("ipv4", "0.0.0.0"), ("ipv6", "::")])
def test_rping(pair, port, family, wildcard):
    stock.rping(pair, port, getattr(pair.server, family), wildcard)


@stock.both_engines
def test_ucmatose(pair, port):
    common = ["ucmatose", "-c", 4, "-C", 50, "-S", 1000, "-p", port]
    before = pair.client.link_bytes()
    sides = pair.converse(common, [*common, "-s", pair.server.ipv4], port)

    for side in sides:
        assert "data transfers complete" in side.stdout
        assert "return status 0" in side.stdout
        assert "fail" not in side.output
    assert pair.client.link_bytes() - before >= 2 * 4 * 50 * 1000


@stock.both_engines
@pytest.mark.kernels()
def test_udaddy(pair):
    """It looks at no data."""
    ids, count, size, its_port = 2, 10, 1000, 7174
    common = ["udaddy", "-c", ids, "-C", count, "-S", size]
    with stock.placing([pair.server], ids * count * size):
        with stock.placing([pair.client], ids * count * size):
            sides = pair.converse(common, [*common, "-s", pair.server.ipv4], its_port, 30)

    for side in sides:
        assert side.output.endswith("data transfers complete\ntest complete\nreturn status 0\n")


@pytest.mark.user_level(stock.long("loopback"), "namespaces")
@pytest.mark.kernels()
def test_mckey(pair):
    """It looks at no data. Each member waits for 3 s after it has joined."""
    count, size = 10, 1000
    common = ["mckey", "-m", "239.1.2.3", "-C", count, "-S", size]
    for node in {node.netns: node for node in pair}.values():
        node.ip(f"route add default dev {node.netdev} src {node.ipv4}")

    with stock.placing([pair.server], 2 * count * size):
        receivers = [pair.server.spawn(common, stdin="terminal") for _ in range(2)]
        for receiver in receivers:
            receiver.expect("mckey: joined dgid")
        sender = pair.client.run([*common, "-s"])
        for member in (sender, *receivers):
            assert member.wait(30).output.splitlines()[-3:] == [
                "data transfers complete", "test complete", "return status 0"]


@stock.both_engines
def test_rdma_server(pair, port):
    stock.rdma_server(pair, port)


@pytest.mark.parametrize("size, count", [stock.long(64, 100), (300000, 5)])
@both_transports
def test_rstream(pair, port, size, count, env):
    stock.rstream(pair, port, size, count, env)


def test_rcopy(pair, port):
    server, client = pair
    content = random.randbytes(1_000_003)
    source, copy = client.guest.shared / f"source-{port}", server.guest.shared / f"copy-{port}"
    source.write_bytes(content)
    # The server maps the file that it writes, so that has to be one of the guest's own.
    target = f"/run/{copy.name}"

    listener = server.spawn(["rcopy", "-p", port])
    server.wait_for_listener(port, listener)
    with stock.placing([server], len(content)):
        client.run(["rcopy", source, f"{server.ipv4}:{target}", "-p", port])
    server.run(["mv", target, copy])
    assert copy.read_bytes() == content


@pytest.mark.networks("namespaces")
def test_disconnect_as_infiniband_loses_nothing(pair):
    verbs.expect_all_passed(pair.server.guest.run(
        pair.verbs_test("disconnect/"), env=stock.AS_INFINIBAND, timeout=verbs.TIMEOUT))
