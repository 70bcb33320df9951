# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stock programs that use on-demand paging or XRC."""

import copy

import pytest

from support import stock
from support.stock import only_long_but

pytestmark = [stock.both_engines, pytest.mark.roce]


def with_little_locked_memory(pair):
    """Root's programs would be exempt from the limit."""
    def limit(node):
        limited = copy.copy(node)
        limited.spawn = lambda command, **options: node.spawn(
            ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock", *command],
            **options)
        return limited

    return pair if pair.native else pair._replace(server=limit(pair.server),
                                                  client=limit(pair.client))


@pytest.fixture
def own_domain_files(pair):
    if pair.native:
        pair.server.guest.hide_temporary_files()


def gid_of(pair):
    return 3 if pair.server.has_roce_link else 0


@pytest.mark.parametrize("arguments", [["-o"], stock.long(["-o", "-O", "-P"])],
                         ids=["explicit", "implicit_prefetched"])
def test_pingpong_with_paging(pair, port, arguments):
    with stock.placing(pair, 2 * 300000 * 20):
        stock.pingpong(with_little_locked_memory(pair), port, "rc", 300000, *arguments,
                       gid=gid_of(pair))


@pytest.mark.long_in_guests
@pytest.mark.parametrize("tool", only_long_but(["ib_write_bw"], stock.BANDWIDTH))
@pytest.mark.parametrize("rdma_cm", [stock.long(True), False], ids=["rdma_cm", "by_hand"])
def test_perftest_with_paging(pair, port, tool, rdma_cm):
    stock.check_perftest(with_little_locked_memory(pair), port, tool, ["--odp"], rdma_cm=rdma_cm)


@pytest.mark.long_in_guests
@pytest.mark.parametrize("tool", only_long_but(["ib_write_bw"], stock.BANDWIDTH + stock.LATENCY))
def test_perftest_with_xrc(pair, port, own_domain_files, tool):
    stock.check_perftest(pair, port, tool, ["-c", "XRC"], rdma_cm=False)


def test_xsrq_pingpong(pair, port, own_domain_files):
    common = ["ibv_xsrq_pingpong", "-g", gid_of(pair), "-n", 20, "-p", port]
    server, client = ([*common, "-d", node.device] for node in pair)
    with stock.placing(pair, 2 * 4096 * 20):
        sides = pair.converse(server, [*client, pair.server.ipv4], port)
    for side in sides:
        assert "success" in side.stdout and side.stderr == "", side
