# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stock programs and libraries, most of them written for InfiniBand or RoCE."""

import re

import pytest

from harness.fetch import conda
from support import programs, stock
from support.stock import AS_INFINIBAND, long, only_long_but, placing


@stock.both_engines
@stock.mainly_one_guest
@pytest.mark.parametrize("kind, size", [
    ("rc", 70000), ("uc", 70000), ("ud", 1024), ("srq", 70000)])
@pytest.mark.parametrize("ipv6, arguments", [(False, []), long(True, ["-e"])],
                         ids=["ipv4", "ipv6_events"])
def test_pingpong(pair, port, kind, size, ipv6, arguments):
    # On the user-level engine, GIDs 0 to 3 are all the IPv4 address.
    gid = 0 if not ipv6 else 4 if pair.native else 1
    with placing(pair, 2 * size * 20):
        server, _ = stock.pingpong(pair, port, kind, size, *arguments, gid=gid)
    address = pair.client.ipv6 if ipv6 else f"::ffff:{pair.client.ipv4}"
    assert re.search(rf"(?m)remote address: .* GID:? {address}$", server.stdout)


@stock.both_engines
@pytest.mark.kernels()
@pytest.mark.matrix
@pytest.mark.parametrize("gid", [0, 1, 3])
def test_pingpong_of_conda_forge(pair, port, gid):
    """It sends no GID unless given one, which no RoCE adapter accepts."""
    size, count = 4096, 1000  # its defaults
    common = [conda.mpi("mpich") / "bin/ibv_rc_pingpong", "-c", "-g", gid, "-p", port]
    with placing(pair, 2 * size * count):
        sides = pair.converse(common, [*common, pair.server.ipv4], port)
    for side in sides:
        assert f"{2 * size * count} bytes in" in side.stdout, side
        assert "invalid data" not in side.stdout
        assert side.stderr == ""


@pytest.mark.user_level("namespaces")
@pytest.mark.long
def test_pingpong_with_extended_verbs(pair, port):
    server, _ = stock.pingpong(pair, port, "rc", 4096, "--new_send", "--ts")
    assert "Average receive completion clock cycles" in server.stdout


@pytest.mark.user_level("namespaces")
@pytest.mark.parametrize("names", [
    ["rc_bw", "rc_rdma_write_lat", "ver_rc_fetch_add"], long(list(programs.QPERF_FIGURES))],
    ids=["some", "all"])
@pytest.mark.long_in_guests
def test_qperf(pair, port, names):
    programs.qperf(pair, port, names)


@stock.both_engines
@pytest.mark.parametrize("endpoint", [pytest.param("msg", marks=stock.long_in_guests), "rdm"])
@pytest.mark.parametrize("size", [300000, long("all")])
def test_libfabric(pair, port, endpoint, size):
    programs.libfabric(pair, port, endpoint, size)


@pytest.mark.user_level("namespaces")
@pytest.mark.parametrize("verb", only_long_but(["send"], ["send", "write", "read"]))
@pytest.mark.long_in_guests
def test_fio(pair, port, verb):
    programs.fio(pair, port, verb)


@stock.both_engines
@pytest.mark.long_in_guests
def test_gloo(pair, port):
    programs.gloo(pair, port)


@pytest.mark.parametrize("name", only_long_but(["tag_bw"], programs.UCX_TESTS))
def test_ucx(pair, port, name):
    programs.ucx_perftest(pair, port, name, env=AS_INFINIBAND)
