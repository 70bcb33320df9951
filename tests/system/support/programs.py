# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs one stock program between the nodes of a pair, and judges what it did."""

import contextlib
import itertools
import json
import os
import random
import re
from typing import NamedTuple

from harness.bench import perftest
from harness.guest.process import CommandFailed

from . import stock
from .stock import placing

LARGEST_UCX_MESSAGE = 1 << 20

QPERF_FIGURES = {
    "rc_bw": "bw", "rc_bi_bw": "bw", "rc_lat": "latency",
    "rc_rdma_read_bw": "bw", "rc_rdma_read_lat": "latency",
    "rc_rdma_write_bw": "bw", "rc_rdma_write_lat": "latency", "rc_rdma_write_poll_lat": "latency",
    "rc_compare_swap_mr": "msg_rate", "rc_fetch_add_mr": "msg_rate",
    # These two check the values that the atomic operations return.
    "ver_rc_compare_swap": "msg_rate", "ver_rc_fetch_add": "msg_rate",
}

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


class Ucx(NamedTuple):
    release: str
    perftest: str
    exchange: str


DEBIANS_UCX = Ucx("1.13", "ucx_perftest", "build/tests/programs/ucx_exchange")


def ucmatose(pair, port):
    common = ["ucmatose", "-c", 4, "-C", 50, "-S", 1000, "-p", port]
    before = pair.client.link_bytes()
    sides = pair.converse(common, [*common, "-s", pair.server.ipv4], port)

    for side in sides:
        assert "data transfers complete" in side.stdout
        assert "return status 0" in side.stdout
        assert "fail" not in side.output
    assert pair.client.link_bytes() - before >= 2 * 4 * 50 * 1000


def udaddy(pair):
    """It looks at no data."""
    ids, count, size, its_port = 2, 10, 1000, 7174
    common = ["udaddy", "-c", ids, "-C", count, "-S", size]
    with stock.placing([pair.server], ids * count * size):
        with stock.placing([pair.client], ids * count * size):
            sides = pair.converse(common, [*common, "-s", pair.server.ipv4], its_port, 30)

    for side in sides:
        assert side.output.endswith("data transfers complete\ntest complete\nreturn status 0\n")


def mckey(pair, bind=False):
    """It looks at no data. Each member waits for 3 s after it has joined."""
    count, size = 10, 1000

    def command(node):
        return ["mckey", "-m", "239.1.2.3", "-C", count, "-S", size, *["-b", node.ipv4] * bind]

    with stock.placing([pair.server], 2 * count * size):
        receivers = [pair.server.spawn(command(pair.server), stdin="terminal") for _ in range(2)]
        for receiver in receivers:
            receiver.expect("mckey: joined dgid")
        sender = pair.client.run([*command(pair.client), "-s"])
        for member in (sender, *receivers):
            assert member.wait(30).output.splitlines()[-3:] == [
                "data transfers complete", "test complete", "return status 0"]


def rcopy(pair, port):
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


def send_with_no_device_or_gid(pair, arguments, iterations):
    before = stock.placed([pair.server])
    command = ["ib_send_bw", *arguments]
    _, client = pair.converse(command, [*command, pair.server.ipv4], perftest.PORT)

    row, = perftest.rows(client)
    assert row.iterations == iterations and row.size >= 1024
    assert stock.placed([pair.server]) - before >= row.iterations * row.size


def qperf(pair, port, names):
    pair.server.wait_for_listener(port, pair.server.spawn(["qperf", "-lp", port]))
    # It posts 1,024 atomics before it counts the first.
    seconds = 30 if pair.client.guest.kernel.instrumented else 1
    client = pair.client.run(["qperf", "-lp", port, "-cm1", "-t", seconds, "-to", 30,
                              pair.server.ipv4, *names], timeout=180)

    for name in names:
        assert re.search(rf"(?m)^{name}:\n +{QPERF_FIGURES[name]} += +[0-9.]*[1-9]", client.stdout)
    assert client.stderr == ""


def libfabric(pair, port, endpoint, size):
    stock.give_libfabric_an_interface(pair.server)
    common = ["fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-S", size]
    with placing(pair, 2 * 10 * 300000):
        sides = pair.converse([*common, "-B", port], [*common, "-P", port, pair.server.ipv4], port,
                              timeout=600)
    for side in sides:
        assert re.search(r"(?m)^\S+ +10 +=10 ", side.stdout), side
        assert side.stderr == ""


def fio(pair, port, verb):
    size = 4 << 20
    common = ["fio", "--name=job", "--ioengine=rdma", f"--port={port}", "--bs=64k",
              f"--size={size}", "--thread", "--output-format=json"]
    # Only with Sends does the server see the blocks, and so have something to verify.
    if verb == "send":
        common += ["--verify=crc32c", "--verify_state_save=0"]
    with placing(pair, size):
        _, client = pair.converse(
            # It asks for no RNR retries, so the server posts a receive for every block at once.
            [*common, "--rw=read", "--iodepth=64"],
            [*common, "--rw=write", "--iodepth=4", "--do_verify=0", f"--verb={verb}",
             f"--hostname={pair.server.ipv4}"], port)

    job, = json.loads(client.stdout[client.stdout.index("{"):])["jobs"]
    assert (job["error"], job["write"]["io_bytes"]) == (0, size)


def gloo(pair, port):
    """Its ranks meet in a folder. Two guests have one each, so the files are copied across."""
    folders = {guest: guest.shared / f"gloo-{port}" for guest in pair.guests}

    def have_ended():
        for here, there in itertools.permutations(folders.values(), 2):
            for file in here.glob("[!.]*"):
                if not (there / file.name).exists():
                    os.link(file, there / file.name)
        return all(rank.status is not None for rank in ranks)

    for guest, folder in folders.items():
        guest.run(["mkdir", folder])
    nodes = [*pair, *pair]
    with placing(pair, len(nodes) * 400000):
        ranks = [node.spawn(["build/tests/programs/gloo_allreduce", node.device, rank, len(nodes),
                             folders[node.guest]]) for rank, node in enumerate(nodes)]
        with contextlib.suppress(CommandFailed):  # what they have printed says more
            pair.server.guest.until("end of the ranks", have_ended, 120)
        for rank, process in enumerate(ranks):
            assert process.wait(1).output == f"rank {rank} verified\n"


def ucx_perftest(pair, port, name, **options):
    def command(node):
        return ["env", f"UCX_NET_DEVICES={node.device}:1", "UCX_TLS=rc_verbs,ud_verbs",
                "ucx_perftest", "-p", port, "-x", "rc_verbs", "-d", f"{node.device}:1",
                "-t", name, "-n", 50, "-w", 5, "-f", *UCX_TESTS[name]]

    payload = 0 if name in ("fadd", "cswap") else 50 * UCX_TESTS[name][-1]
    with placing(pair, payload):
        server, client = pair.converse(
            command(pair.server), [*command(pair.client), pair.server.ipv4], port,
            **options)
    assert re.search(r"(?m)^ +50( +[0-9.]+){7}$", client.stdout), client
    assert "ERROR" not in server.output + client.output


def ucx_exchange(pair, ucx, port, server_env, client_env):
    """The programs check the data. UCX would print its warnings among their lines."""
    address = pair.server.ipv4
    server = pair.server.spawn([ucx.exchange, "server", address, port], env=server_env)
    bound = server.expect(r"^listening on port (\d+)\n")[1]
    client = pair.client.run([ucx.exchange, "client", address, bound], env=client_env)

    assert re.fullmatch(rf"verified with UCX {ucx.release}\.\d+\n", client.output)
    assert server.wait().output == f"listening on port {port or bound}\n{client.output}"
