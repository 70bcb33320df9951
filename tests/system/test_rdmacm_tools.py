# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""librdmacm's own programs. Their exit status says little, so their output is read."""

import re

import pytest

pytestmark = pytest.mark.networks("namespaces", "two_guests")


@pytest.mark.parametrize("family, wildcard", [("ipv4", "0.0.0.0"), ("ipv6", "::")])
def test_rping(pair, port, family, wildcard):
    common = ["rping", "-V", "-v", "-C", 20, "-S", 3000, "-p", port]
    server, client = pair.converse([*common, "-s", "-a", wildcard],
                                   [*common, "-c", "-a", getattr(pair.server, family)], port)

    # The server prints what it fetched by Read, and the client what came back by Write.
    fetched, returned = (re.findall(r"ping data: (rdma-ping-(\d+): .*)", side.stdout)
                         for side in (server, client))
    assert [(len(text), int(number)) for text, number in returned] == [(2999, n) for n in range(20)]
    assert fetched == returned
    assert "mismatch" not in client.output


def test_ucmatose(pair, port):
    common = ["ucmatose", "-c", 4, "-C", 50, "-S", 1000, "-p", port]
    before = pair.client.link_bytes()
    sides = pair.converse(common, [*common, "-s", pair.server.ipv4], port)

    for side in sides:
        assert "data transfers complete" in side.stdout
        assert "return status 0" in side.stdout
        assert "fail" not in side.output
    assert pair.client.link_bytes() - before >= 2 * 4 * 50 * 1000


def test_rdma_server(pair, port):
    server, client = pair.converse(["rdma_server", "-p", port],
                                   ["rdma_client", "-p", port, "-s", pair.server.ipv4], port)

    assert "rdma_server: end 0" in server.stdout
    assert "rdma_client: end 0" in client.stdout
    assert server.stderr == client.stderr == ""


@pytest.mark.parametrize("size, count", [(64, 100), (300000, 5)])
def test_rstream(pair, port, size, count):
    common = ["rstream", "-T", "verify", "-S", size, "-C", count, "-I", 2, "-p", port]
    before = pair.client.link_bytes()
    sides = pair.converse(common, [*common, "-s", pair.server.ipv4], port)

    for side in sides:
        assert re.search(r"(?m)^custom .* \d+\.\d+s ", side.stdout), side
        assert "fail" not in side.output
    assert pair.client.link_bytes() - before >= 2 * 2 * size * count
