# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stock programs and libraries, most of them written for InfiniBand or RoCE."""

import json
import re

import pytest

from harness.fetch import conda
from support import stock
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


QPERF_FIGURES = {
    "rc_bw": "bw", "rc_bi_bw": "bw", "rc_lat": "latency",
    "rc_rdma_read_bw": "bw", "rc_rdma_read_lat": "latency",
    "rc_rdma_write_bw": "bw", "rc_rdma_write_lat": "latency", "rc_rdma_write_poll_lat": "latency",
    "rc_compare_swap_mr": "msg_rate", "rc_fetch_add_mr": "msg_rate",
    # These two check the values that the atomic operations return.
    "ver_rc_compare_swap": "msg_rate", "ver_rc_fetch_add": "msg_rate",
}


@pytest.mark.user_level("namespaces")
@pytest.mark.parametrize("names", [
    ["rc_bw", "rc_rdma_write_lat", "ver_rc_fetch_add"], long(list(QPERF_FIGURES))],
    ids=["some", "all"])
@pytest.mark.long_in_guests
def test_qperf(pair, port, names):
    pair.server.wait_for_listener(port, pair.server.spawn(["qperf", "-lp", port]))
    # It posts 1,024 atomics before it counts the first.
    seconds = 30 if pair.client.guest.kernel.instrumented else 1
    client = pair.client.run(["qperf", "-lp", port, "-cm1", "-t", seconds, "-to", 30,
                              pair.server.ipv4, *names], timeout=180)

    for name in names:
        assert re.search(rf"(?m)^{name}:\n +{QPERF_FIGURES[name]} += +[0-9.]*[1-9]", client.stdout)
    assert client.stderr == ""


@stock.both_engines
@pytest.mark.parametrize("endpoint", ["msg", "rdm"])
@pytest.mark.parametrize("size", [300000, long("all")])
def test_libfabric(pair, port, endpoint, size):
    stock.give_libfabric_an_interface(pair.server)
    common = ["fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-S", size]
    with placing(pair, 2 * 10 * 300000):
        sides = pair.converse([*common, "-B", port], [*common, "-P", port, pair.server.ipv4], port,
                              timeout=600)
    for side in sides:
        assert re.search(r"(?m)^\S+ +10 +=10 ", side.stdout), side
        assert side.stderr == ""


@pytest.mark.user_level("namespaces")
@pytest.mark.parametrize("verb", only_long_but(["send"], ["send", "write", "read"]))
@pytest.mark.long_in_guests
def test_fio(pair, port, verb):
    size = 4 << 20
    common = ["fio", "--name=job", "--ioengine=rdma", f"--port={port}", "--bs=64k", "--iodepth=4",
              f"--size={size}", "--thread", "--output-format=json"]
    # Only with Sends does the server see the blocks, and so have something to verify.
    if verb == "send":
        common += ["--verify=crc32c", "--verify_state_save=0"]
    with placing(pair, size):
        _, client = pair.converse(
            [*common, "--rw=read"],
            [*common, "--rw=write", "--do_verify=0", f"--hostname={pair.server.ipv4}",
             f"--verb={verb}"], port)

    job, = json.loads(client.stdout[client.stdout.index("{"):])["jobs"]
    assert (job["error"], job["write"]["io_bytes"]) == (0, size)


@stock.both_engines
@pytest.mark.long_in_guests
def test_gloo(pair, port):
    meeting = pair.server.guest.shared / f"gloo-{port}"
    pair.server.run(["mkdir", meeting])
    nodes = [*pair, *pair]
    with placing(pair, len(nodes) * 400000):
        ranks = [node.spawn(["build/tests/programs/gloo_allreduce", node.device, rank, len(nodes),
                             meeting]) for rank, node in enumerate(nodes)]
        for rank, process in enumerate(ranks):
            assert process.wait(120).output == f"rank {rank} verified\n"


UCX_TESTS = {
    "am_lat": ["-D", "bcopy", "-s", 1000],
    "am_bw": ["-D", "zcopy", "-s", 4000],
    "put_lat": ["-s", 8],
    "put_bw": ["-D", "zcopy", "-s", 65536],
    "get": ["-D", "zcopy", "-s", 65536],
    "fadd": ["-s", 8],
    "cswap": ["-s", 8],
    # These go through UCP, which sets its connections up over UD.
    "tag_bw": ["-s", 300000],
    "ucp_put_bw": ["-s", 65536],
}


@pytest.mark.parametrize("name", only_long_but(["put_bw", "tag_bw"], UCX_TESTS))
def test_ucx(pair, port, name):
    def command(node):
        return ["env", f"UCX_NET_DEVICES={node.device}:1", "UCX_TLS=rc_verbs,ud_verbs",
                "ucx_perftest", "-p", port, "-x", "rc_verbs", "-d", f"{node.device}:1",
                "-t", name, "-n", 50, "-w", 5, "-f", *UCX_TESTS[name]]

    payload = 0 if name in ("fadd", "cswap") else 50 * UCX_TESTS[name][-1]
    with placing(pair, payload):
        server, client = pair.converse(
            command(pair.server), [*command(pair.client), pair.server.ipv4], port,
            env=AS_INFINIBAND)
    assert re.search(r"(?m)^ +50( +[0-9.]+){7}$", client.stdout), client
    assert "ERROR" not in server.output + client.output
