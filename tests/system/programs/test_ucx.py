# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""UCX on the user-level engine, where it takes every device that it finds."""

import re

import pytest

from harness.fetch import conda
from support import conda_builds, programs, stock
from support.programs import LARGEST_UCX_MESSAGE as LARGEST_MESSAGE
from support.stock import long, placing

pytestmark = stock.engine_alone


@pytest.fixture(params=["debian", pytest.param("conda_forge", marks=pytest.mark.matrix)])
def ucx(request, pair):
    stock.make_hosts(pair)
    if request.param == "debian":
        return programs.DEBIANS_UCX
    prefix = conda.mpi("mpich")
    return programs.Ucx("1.22", prefix / "bin/ucx_perftest",
                        conda_builds.program(prefix, "ucx_exchange", "-lucp", "-lucs"))


@pytest.mark.parametrize("name, size", [
    ("tag_bw", 300000), long("tag_lat", 8), long("stream_bw", 65536), long("ucp_am_bw", 4000),
    long("ucp_put_bw", 65536), long("ucp_get", 65536)])
def test_perftest(pair, port, ucx, name, size):
    common = [ucx.perftest, "-p", port, "-t", name, "-s", size, "-n", 50, "-w", 5, "-f"]
    with placing(pair, 50 * size):
        # It would otherwise share memory, even between namespaces.
        server, client = pair.converse(common, [*common, pair.server.ipv4], port, 20,
                                       env={"UCX_TLS": "rc"})
    assert re.search(r"(?m)^ +50( +[0-9.]+){7}$", client.stdout), client
    assert "ERROR" not in server.output + client.output


def test_client_and_server_with_nothing_set(pair, port, ucx):
    """UCX 1.22 shares a large message between verbs and TCP, which it takes to be as fast."""
    with placing([pair.server], LARGEST_MESSAGE // 3), placing([pair.client], LARGEST_MESSAGE // 3):
        programs.ucx_exchange(pair, ucx, port, {}, {})


# Left to itself, a server listens through both with one port number, and a client tries both.
@pytest.mark.parametrize("listening, calling, chooses_port", [
    pytest.param("", "rdmacm", True, id="port_0-called_by_rdmacm"),
    long("", "tcp", True, id="port_0-called_by_tcp"),
    long("", "rdmacm", False, id="called_by_rdmacm"),
    long("", "tcp", False, id="called_by_tcp"),
    long("rdmacm", "rdmacm", False, id="rdmacm"),
    long("tcp", "tcp", False, id="tcp"),
    long("tcp", "", False, id="falling_back_to_tcp")])
def test_client_and_server(pair, port, ucx, listening, calling, chooses_port):
    def settings(manager):
        # UCX_TLS=rc would do for rdmacm, but the other set-up starts on UCX's TCP transport.
        return {"UCX_MAX_RNDV_RAILS": "1",
                **({"UCX_SOCKADDR_TLS_PRIORITY": manager} if manager else {})}

    with placing([pair.server], LARGEST_MESSAGE), placing([pair.client], LARGEST_MESSAGE):
        programs.ucx_exchange(pair, ucx, 0 if chooses_port else port, settings(listening),
                              settings(calling))
