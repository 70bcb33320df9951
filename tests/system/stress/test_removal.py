# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A device, a link, a peer or the module goes away, under load."""

import shutil

import pytest

from harness import build, host
from harness.guest import drivers
from harness.guest.network import DELAY, Node, Pair
from support import cuts, stock, verbs
from support.verbs import await_cue, finish, start_until_ready

# What the manual promises, in seconds.
LIMIT = 5
CARRIER_GRACE = 2
DEFAULT_PEER_TIMEOUT = 30
DEVICES = "/sys/class/infiniband"

pytestmark = pytest.mark.delayed


@pytest.fixture
def doomed(guest, link_type):
    """A pair on a network of its own, which a test may destroy."""
    pair = Pair(Node(guest, "doomed-server", "veth2", 2), Node(guest, "doomed-client", "veth3", 3))
    server, client = pair

    def clear_away():
        for netns in {server.netns, client.netns} & set(guest.listdir("/run/netns")):
            guest.run(["ip", "netns", "delete", netns])

    guest.undo.callback(clear_away)
    guest.run(["ip", "-batch", "-"], input=f"""netns add {server.netns}
netns add {client.netns}
link add {server.netdev} netns {server.netns} type veth peer {client.netdev} netns {client.netns}
""".encode())
    for node in pair:
        node.ip(f"address add {node.ipv4}/24 dev {node.netdev}", f"link set {node.netdev} up")
        node.run(["tc", "qdisc", "add", "dev", node.netdev, "root", "netem", "delay", DELAY])
    for node in pair:
        drivers.attach(node, link_type)
    # So that nothing but the removal can end a connection.
    drivers.set_parameters(guest, peer_timeout=0)
    return pair


def await_removal(pair):
    guest = pair.server.guest
    doomed = {node.device for node in pair}
    guest.until("removal", lambda: doomed.isdisjoint(guest.listdir(DEVICES)), LIMIT)


@pytest.mark.lean
@pytest.mark.parametrize("end", ["active", stock.long("passive")])
@pytest.mark.roce
def test_deleting_the_device(pair, link_type, end):
    node = pair.client if end == "active" else pair.server
    drivers.set_parameters(node.guest, peer_timeout=0)
    process = start_until_ready(pair, f"removal/{end}")
    node.run(["rdma", "link", "delete", node.device], timeout=LIMIT)
    await_cue(process, "flushed", LIMIT)

    # Its successor works, while the program still has the old one open.
    drivers.attach(node, link_type)
    verbs.run_cases(pair, "connections/responder-speaks-first", options=["--port", 7481])
    assert process.status is None, process
    finish(process)


@pytest.mark.uninstrumented
def test_gid_that_rdma_cm_drops_late(pair, guest, port):
    """The kernel would otherwise warn of a leak, free the GID table, and then crash in it."""
    build.make("stall", *build.for_kernel(guest.kernel))
    folder = host.BUILD / "stall" / guest.kernel.release
    server = pair.server
    server.wait_for_listener(port, server.spawn(["rping", "-s", "-a", server.ipv4, "-p", port]))
    guest.run(["insmod", shutil.copy(folder / "stall.ko", guest.shared)])
    guest.undo.callback(guest.run, ["rmmod", "stall"])

    server.run(["rdma", "link", "delete", server.device])

    guest.until("the late reference",
                lambda: guest.read("/sys/module/stall/parameters/over") == "Y\n", LIMIT)
    guest.check_kernel()


@pytest.mark.every_kernel
@pytest.mark.roce
def test_deleting_the_netdev(doomed):
    """Both ends of a veth pair go together."""
    process = start_until_ready(doomed, "removal/both")
    doomed.client.run(["ip", "link", "delete", doomed.client.netdev], timeout=LIMIT)
    await_cue(process, "flushed", LIMIT)
    await_removal(doomed)
    finish(process)


@pytest.mark.lean
@pytest.mark.roce
def test_deleting_the_namespace(doomed):
    """An rdma_cm id would keep its namespace alive, so the QPs are connected by hand."""
    process = start_until_ready(doomed, "removal/both", "--by-hand")
    doomed.client.guest.run(["ip", "netns", "delete", doomed.client.netns], timeout=LIMIT)
    await_cue(process, "flushed", LIMIT)
    await_removal(doomed)
    finish(process)


@pytest.mark.roce
def test_link_down(doomed):
    """The client's link is set down, and so the server's loses its carrier."""
    client = doomed.client
    process = start_until_ready(doomed, "link-down")
    client.run(["ip", "link", "set", client.netdev, "down"], timeout=LIMIT)
    await_cue(process, "active flushed", LIMIT - CARRIER_GRACE)
    await_cue(process, "passive flushed", LIMIT)
    await_cue(process, "down", verbs.TIMEOUT)
    client.ip(f"link set {client.netdev} up")
    finish(process)


@pytest.mark.long_in_guests
@pytest.mark.roce
def test_dead_peer(pair, soak):
    guest = pair.server.guest
    assert int(guest.read("/sys/module/zwarp/parameters/peer_timeout")) == DEFAULT_PEER_TIMEOUT
    timeout = DEFAULT_PEER_TIMEOUT if soak else 2 * guest.kernel.slowdown
    drivers.set_parameters(guest, peer_timeout=timeout)
    process = start_until_ready(pair, "dead-peer")
    with cuts.silence(pair, pair.server):
        await_cue(process, "flushed", timeout * 1.2 / guest.kernel.slowdown + LIMIT)
    finish(process)
    # One busy connection and one idle one.
    assert [node.counters()["peer_timeouts"] for node in pair] == [2, 2]


@pytest.mark.every_kernel
@pytest.mark.lean
@pytest.mark.roce
def test_loading_and_unloading(bare_pair, link_type, soak):
    guest = bare_pair.server.guest
    for cycle in range(100 if soak else 3):
        drivers.load(guest, "zwarp", crc=cycle // 10 % 2)
        # The devices are left for rmmod to remove, and so are sockets that still linger.
        if cycle % 5 == 1:
            for node in bare_pair:
                drivers.attach(node, link_type)
        if cycle % 10 == 1:
            verbs.run_cases(bare_pair, "connections/responder-speaks-first",
                            "by-hand/either-side-first")
        guest.run(["rmmod", "zwarp"])
        assert not guest.listdir(DEVICES)
