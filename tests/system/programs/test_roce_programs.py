# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Stock programs on RoCE links, with no setting of zwarp's. test_mpi.py has Open MPI."""

import pytest

from support import programs, stock
from support.layer import PAYLOAD
from support.stock import ATOMIC, BANDWIDTH, LATENCY, check_perftest, placing

# A program that is given no device takes the first, which has to be of its own namespace.
pytestmark = [pytest.mark.roce(only=True), pytest.mark.networks("side_by_side", "two_guests")]

both_ways = pytest.mark.parametrize("rdma_cm", [True, False], ids=["rdma_cm", "by_hand"])


def test_ibstat(pair):
    for node in pair:
        shown = node.run(["ibstat", node.device])
        assert shown.stderr == ""
        for line in (f"CA '{node.device}'", "Port 1:", "State: Active", "Physical state: LinkUp",
                     "Link layer: Ethernet"):
            shown.expect(rf"^\s*{line}$")


@both_ways
def test_perftest(pair, port, rdma_cm):
    for offset, tool in enumerate(BANDWIDTH + LATENCY + ATOMIC):
        with placing(pair, 20 * 65536 * (tool in BANDWIDTH)):
            check_perftest(pair, port + offset, tool, [], iterations=20, rdma_cm=rdma_cm)


def test_perftests_options(pair, port):
    for offset, (tool, *arguments) in enumerate([
            ("ib_send_lat", "--use-srq"), ("ib_atomic_lat", "-A", "CMP_AND_SWAP"),
            ("ib_send_lat", "-c", "UC"), ("ib_send_lat", "-c", "UD")]):
        check_perftest(pair, port + offset, tool, arguments, iterations=20, rdma_cm=False)


@pytest.mark.parametrize("arguments, iterations", [([], 1000), (["-R", "-c", "UD"], 1000)],
                         ids=["by_hand", "rdma_cm_ud"])
def test_send_with_no_device_or_gid(pair, arguments, iterations):
    if "UD" in arguments and len(pair.guests) > 1:
        # An emulated card misses part of a burst, and the server would wait for that for ever.
        pair.client.netem("rate 16mbit")
    programs.send_with_no_device_or_gid(pair, arguments, iterations)


@pytest.mark.parametrize("gid, kinds", [(0, "rc uc ud srq"), (3, "rc ud"), (None, "rc ud")],
                         ids=["gid_0", "ipv4", "ipv6"])
def test_pingpong(pair, port, gid, kinds):
    def ipv6_gid(node):
        listing = node.run(["ibv_devinfo", "-v", "-d", node.device])
        return int(listing.expect(rf"GID\[ *(\d+)\]:\s+{node.ipv6}, RoCE v2")[1])

    gids = [ipv6_gid(node) if gid is None else gid for node in pair]
    for offset, kind in enumerate(kinds.split()):
        size = 1024 if kind == "ud" else 70000
        with placing(pair, 2 * size * 20):
            stock.pingpong(pair, port + offset, kind, size, gid=gids)


def test_rping(pair, port):
    with placing(pair, 2 * 2 * 20 * 3000):
        stock.rping(pair, port, pair.server.ipv4)
        stock.rping(pair, port + 1, pair.server.ipv6, "::")


def test_other_tools_of_librdmacm(pair, port):
    with placing(pair, 2 * 16):
        stock.rdma_server(pair, port)
    with placing(pair, 2 * 4 * 50 * 1000):
        programs.ucmatose(pair, port + 1)
    with placing(pair, 2 * 2 * 300000 * 5):
        stock.rstream(pair, port + 2, 300000, 5, {})
    programs.rcopy(pair, port + 3)


def test_udaddy(pair):
    programs.udaddy(pair)


def test_mckey(pair):
    programs.mckey(pair, bind=True)


def test_qperf(pair, port):
    with placing(pair, 65536):
        programs.qperf(pair, port, ["rc_bw", "rc_rdma_read_bw", "rc_rdma_write_lat",
                                    "ver_rc_fetch_add"])


@pytest.mark.parametrize("endpoint", ["msg", "rdm"])
def test_libfabric(pair, port, endpoint):
    programs.libfabric(pair, port, endpoint, 300000)


def test_fio(pair, port):
    for offset, verb in enumerate(["send", "write", "read"]):
        programs.fio(pair, port + offset, verb)


def test_gloo(pair, port):
    programs.gloo(pair, port)


@pytest.mark.parametrize("name", ["put_lat", "tag_bw"])
def test_ucx_perftest(pair, port, name):
    server, client = pair
    if len(pair.guests) > 1:  # the client names the device for both
        client.run(["rdma", "dev", "set", client.device, "name", server.device])
        client.device = server.device
    programs.ucx_perftest(pair, port, name)


@pytest.mark.parametrize("settings", [{}, {"UCX_SOCKADDR_TLS_PRIORITY": "rdmacm"}],
                         ids=["nothing_set", "rdmacm"])
def test_ucx_client_and_server(pair, port, settings):
    with placing(pair, 2 * programs.LARGEST_UCX_MESSAGE):
        programs.ucx_exchange(pair, programs.DEBIANS_UCX, port, settings, settings)


@pytest.mark.parametrize("way", ["stream", "read"])
def test_sockets_layer(pair, port, way):
    server, client = pair
    example, place = ["build/sockets/example/copy", way], [server.ipv4, port]
    source, copy = f"/run/source-{port}", f"/run/copy-{port}"
    client.write(source, PAYLOAD)
    with placing([server], len(PAYLOAD)):
        pair.converse([*example, "receive", *place, copy], [*example, "send", *place, source], port)
    assert server.guest.channel.call("read", copy) == PAYLOAD
