# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the tests of stock programs share."""

import re
import shutil
from contextlib import contextmanager

import pytest

from harness.bench import perftest
from harness.fetch import kernel_source, packages

# For programs on the module that refuse iWARP by name. Both ends need it.
AS_INFINIBAND = {"ZWARP_TRANSPORT": "ib"}

# perftest's tools
BANDWIDTH = ["ib_write_bw", "ib_read_bw", "ib_send_bw"]
LATENCY = ["ib_write_lat", "ib_read_lat", "ib_send_lat"]
ATOMIC = ["ib_atomic_bw", "ib_atomic_lat"]

# Debian turns these components of Open MPI off, so each has to be named.
MPI_TRANSPORTS = {
    "ofi": ["--mca", "pml", "cm", "--mca", "mtl", "ofi", "--mca", "btl", "self",
            "--mca", "mtl_ofi_provider_include", "verbs;ofi_rxm"],
    "ucx": ["--mca", "pml", "ucx", "--mca", "osc", "ucx", "--mca", "btl", "self",
            "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any",
            "-x", "UCX_TLS=rc,self"],
}


def long(*values, **options):
    """Return a parameter that is used only with --long."""
    return pytest.param(*values, marks=pytest.mark.long, **options)


def long_in_a_guest(test):
    """Mark a test that runs only with --long, and only on the kernel that has siw."""
    return pytest.mark.long(pytest.mark.kernels(kernel_source.SERIES)(test))


def only_long_but(usual, values):
    """Return the values as parameters, of which only the usual ones are used without --long."""
    return [value if value in usual else long(value) for value in values]


def either_crc(without=()):
    """Give a test the parameter crc, with this mark where that is 0."""
    return pytest.mark.parametrize("crc", [pytest.param(0, marks=without), 1],
                                   ids=["no_crc", "crc"])


# Two guests differ from one in their cards, and not in what the program asks of the kernel.
mainly_one_guest = pytest.mark.networks(
    "namespaces", pytest.param("two_guests", marks=[pytest.mark.long, pytest.mark.not_on_6_1]))
both_engines = pytest.mark.user_level("loopback", "namespaces")
engine_alone = [both_engines, pytest.mark.kernels()]
# Without --long, only the user-level engine runs it.
long_in_guests = pytest.mark.long_in_guests
# siw takes its socket's callback lock in a way that lockdep reports, at once or in a later test.
uses_siw = pytest.mark.uninstrumented


def give_libfabric_an_interface(node):
    """Its verbs provider passes over lo. Traffic to any local address still crosses lo."""
    if node.netdev == "lo":
        node.ip("link add own type veth peer other", "address add 10.0.0.1/24 dev own",
                "link set own up", "link set other up")


def make_hosts(pair):
    """MPI tells hosts apart by name. UCX wants their interfaces in /sys, running and settled."""
    for node in pair:
        node.hostname = node.netns or "host"
        if node.netdev != "lo":
            node.guest.until("link-local address", lambda: re.search(
                rf"(?m)^fe80.* 80 +{node.netdev}$", node.read("/proc/thread-self/net/if_inet6")))


def placed(nodes):
    return sum(node.counters()["rx_placed_bytes"] for node in nodes)


@contextmanager
def placing(nodes, least):
    """These nodes' devices must place this many bytes, which shows that they carried the data."""
    before = placed(nodes)
    yield
    assert placed(nodes) - before >= least


def rping(pair, port, address, wildcard="0.0.0.0", count=20, source=None):
    """Connect through rdma_cm, and compare what comes back by Read and Write."""
    common = ["rping", "-V", "-v", "-C", count, "-S", 3000, "-p", port]
    server, client = pair.converse(
        [*common, "-s", "-a", wildcard],
        [*common, "-c", "-a", address, *(["-I", source] if source else [])], port)

    # The server prints what it fetched by Read, and the client what came back by Write.
    fetched, returned = (re.findall(r"ping data: (rdma-ping-(\d+): .*)", side.stdout)
                         for side in (server, client))
    assert [(len(text), int(number)) for text, number in returned] == [
        (2999, number) for number in range(count)]
    assert fetched == returned
    assert "mismatch" not in client.output


def pingpong(pair, port, kind, size, *arguments, gid=0, count=20, host=None, **options):
    """Run ibv_KIND_pingpong, which connects by hand. It exits with 0 even after bad data.

    gid is one index, or the server's and the client's. The two meet over TCP at host, if that is
    given. The options are those of spawn().
    """
    server, client = (
        [f"ibv_{kind}_pingpong", "-c", "-g", index, "-s", size, "-n", count, "-p", port, *arguments,
         "-d", node.device] for node, index in zip(pair, (gid, gid) if type(gid) is int else gid))
    sides = pair.converse(server, [*client, host or pair.server.ipv4], port, **options)
    for side in sides:
        assert f"{2 * size * count} bytes in" in side.stdout, side
        assert "invalid data" not in side.stdout
        assert side.stderr == "", side
    return sides


def start_iwpmd(shell):
    """Start Debian's iWARP port mapper. All that the process prints is its pid."""
    # A guest may miss what has come to the cache since its boot.
    program = shutil.copy(packages.iwpmd(), shell.guest.shared)
    daemon = shell.spawn(["sh", "-c", 'echo $$ && exec "$0" --systemd', program])
    pid = daemon.expect(r"^\d+$", 60)[0]
    shell.guest.until("iwpmd", lambda: f":{3935:04X} " in shell.read("/proc/net/udp") and any(
        line.split()[1:3] == ["20", pid] for line in shell.read("/proc/net/netlink").splitlines()))
    return daemon


def check_perftest(pair, port, tool, arguments, *, sizes=None, iterations=100, streams=1,
                   rdma_cm=True):
    """The table must have every size, and that much data must have crossed the link."""
    sizes = sizes or [8 if tool in ATOMIC else 65536 if tool in BANDWIDTH else 2]
    # On iWARP, ib_send_bw's server Writes credits, which only rdma_cm leaves its QP able to do.
    iwarp = not (pair.native or pair.server.has_roce_link)
    as_infiniband = tool == "ib_send_bw" and not rdma_cm and iwarp
    before = pair.client.link_bytes()
    client = perftest.run(pair, tool, [*arguments, "-n", iterations], port=port, rdma_cm=rdma_cm,
                          timed=False, env=AS_INFINIBAND if as_infiniband else {})
    rows = perftest.rows(client)

    assert f"Transport type : {'IW' if iwarp and not as_infiniband else 'IB'}" in client.stdout
    assert [row.size for row in rows] == sizes
    for row in rows:
        assert row.iterations >= iterations
    assert pair.client.link_bytes() - before >= sum(sizes) * iterations * streams


def rdma_server(pair, port):
    server, client = pair.converse(["rdma_server", "-p", port],
                                   ["rdma_client", "-p", port, "-s", pair.server.ipv4], port)

    assert "rdma_server: end 0" in server.stdout
    assert "rdma_client: end 0" in client.stdout
    assert server.stderr == client.stderr == ""


def rstream(pair, port, size, count, env):
    common = ["rstream", "-T", "verify", "-S", size, "-C", count, "-I", 2, "-p", port]
    before = pair.client.link_bytes()
    sides = pair.converse(common, [*common, "-s", pair.server.ipv4], port, env=env)

    for side in sides:
        assert re.search(r"(?m)^custom .* \d+\.\d+s ", side.stdout), side
        assert "fail" not in side.output
    assert pair.client.link_bytes() - before >= 2 * 2 * size * count
