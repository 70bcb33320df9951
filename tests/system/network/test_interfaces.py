# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A device keeps to its interface, and follows it in the same way on both engines."""

import copy
import ipaddress
import re
import sys

import pytest

from harness.guest import drivers
from harness.guest.network import Pair
from support import cuts, stock, verbs
from support.plain_peer import run_peer
from support.user_level import on_user_level

SIZE = 40000
ROUNDS = 3

both_engines = pytest.mark.user_level("namespaces")


def second_node(node, netdev, host):
    """Give the interface addresses in the first one's subnets, on worse routes, and a device."""
    second = copy.copy(node)
    second.netdev, second.index = netdev, node.index + 2 * host
    second.ipv4, second.ipv6 = f"10.0.0.{host}", f"fd00::{host}"
    node.write(f"/proc/sys/net/ipv6/conf/{netdev}/accept_dad", 0)
    node.write(f"/proc/sys/net/ipv4/conf/{netdev}/rp_filter", 0)
    node.sysctl("net.ipv4.conf.all.rp_filter", 0)
    node.ip(f"address add {second.ipv4}/24 dev {netdev} metric 500",
            f"address add {second.ipv6}/64 dev {netdev} metric 500 nodad", f"link set {netdev} up")
    if node.native:
        node.guest.settings["ZWARP_NETDEV"] = netdev
    else:
        second.device = ""
        drivers.attach(second, "zwarp")
    return second


def lay_cable(node, netdev, far_end):
    node.ip(f"link add {netdev} type veth peer {far_end}")
    node.guest.undo.callback(node.ip, f"link delete {netdev}")


@pytest.fixture
def rail(pair):
    """A second cable between the hosts."""
    lay_cable(pair.server, "rail", f"rail netns {pair.client.netns}")
    return Pair(*(second_node(node, "rail", 11 + node.index) for node in pair))


def connect_by_hand(pair, port, host):
    for gid in (0, 1):
        for offset, (kind, size) in enumerate([("rc", SIZE), ("ud", 1024)]):
            stock.pingpong(pair, port + 2 * gid + offset, kind, size, "-e", gid=gid, count=ROUNDS,
                           host=host)


def connect_through_rdma_cm(pair, port):
    server, client = pair
    for offset, (family, listen) in enumerate([("ipv4", "0.0.0.0"), ("ipv6", server.ipv6)]):
        stock.rping(pair, port + 4 + offset, getattr(server, family), listen, count=ROUNDS,
                    source=getattr(client, family))


@both_engines
def test_second_interface_on_one_subnet(pair, rail, port):
    before = pair.client.link_bytes()
    connect_by_hand(rail, port, pair.server.ipv4)
    # Before it turns to a driver, the kernel's rdma_cm looks only among the best IPv6 routes.
    rail.client.ip("route append fd00::/64 dev rail metric 256")
    connect_through_rdma_cm(rail, port)
    assert rail.client.link_bytes() >= 4 * ROUNDS * SIZE
    # That is what the programs say over TCP, and neighbour discovery.
    assert pair.client.link_bytes() - before < 12000


@pytest.mark.parametrize("engine", ["kernel", "user"])
@pytest.mark.long_in_guests
def test_vrf(pair, rail, port, engine):
    """A machine's own kernel may have no VRFs, so the user-level engine runs in a guest too."""
    pair.server.guest.run(["modprobe", "vrf"])
    for node in rail:
        node.guest.undo.callback(node.ip, "link delete blue")
        node.ip("link add blue up type vrf table 7", "link set rail master blue",
                f"address add {node.ipv6}/64 dev rail nodad")
    if engine == "user":
        rail = Pair(*map(on_user_level, rail))
    connect_by_hand(rail, port, pair.server.ipv4)
    connect_through_rdma_cm(rail, port)
    assert rail.client.link_bytes() >= 4 * ROUNDS * SIZE


@both_engines
def test_two_interfaces_of_one_host(pair, port):
    host = pair.server
    lay_cable(host, "left", "right")
    inside = Pair(second_node(host, "left", 21), second_node(host, "right", 22))
    if pair.native:
        host.guest.settings["ZWARP_NETDEV"] = "left,right"
        inside.client.device = "zwarp1"
    connect_by_hand(inside, port, "127.0.0.1")
    # The kernel's rdma_cm looks for the way from a named IPv4 source on the wire.
    stock.rping(inside, port + 4, inside.server.ipv4, count=ROUNDS,
                source=inside.client.ipv4 if pair.native else None)
    stock.rping(inside, port + 5, inside.server.ipv6, "::", count=ROUNDS, source=inside.client.ipv6)
    assert inside.server.link_bytes() < 4000


@both_engines
def test_nothing_comes_in_by_another_interface(pair, port):
    lay_cable(pair.server, "aside", "nowhere")
    pair.server.ip("link set nowhere up")
    run_peer(Pair(second_node(pair.server, "aside", 31), pair.client), port, "elsewhere")


@pytest.mark.kernels()
@both_engines
def test_listener_outlives_its_interface(pair, rail, port):
    """On the module, the device goes with the interface."""
    rping = ["rping", "-V", "-C", ROUNDS, "-p", port]
    listener = rail.server.spawn([*rping, "-s", "-a", "0.0.0.0"])
    rail.server.wait_for_listener(port, listener)
    pair.server.ip("link delete rail",
                   f"link add rail type veth peer rail netns {pair.client.netns}")
    server, client = (second_node(node, "rail", 11 + node.index) for node in pair)
    client.run([*rping, "-c", "-a", server.ipv4, "-I", client.ipv4])
    listener.wait()


def gids(node):
    listing = node.run(["ibv_devinfo", "-v", "-d", node.device]).stdout
    return [ipaddress.IPv6Address(gid) for slot, gid in
            re.findall(r"GID\[ *(\d+)\]:\s+([0-9a-f:.]+)", listing) if slot != "31"]


@both_engines
@pytest.mark.long_in_guests
def test_gids(rail):
    node = rail.server
    ipv4, ipv6 = map(ipaddress.IPv6Address, (f"::ffff:{node.ipv4}", "fd01::1"))
    node.ip("address flush dev rail", "address add fe80::1/64 dev rail", family="-6")
    local = ipaddress.IPv6Address("fe80::1")
    primary = [ipv4] * (4 if node.native else 2)
    node.guest.until("GID 1 for IPv4", lambda: gids(node) == [*primary, local])

    node.write("/proc/sys/net/ipv6/conf/rail/use_tempaddr", 2)
    node.ip(f"address add {ipv6}/64 dev rail mngtmpaddr nodad")
    assert "temporary" in node.run(["ip", "address", "show", "rail"]).stdout
    node.guest.until("GID for IPv6", lambda: gids(node) == [
        *(primary if node.native else [ipv4]), ipv6, local])


@verbs.both_engines
def test_new_address_is_an_event(pair):
    process = verbs.start_until_ready(pair, "gid-change")
    change = f"10.0.0.9/24 dev {pair.server.netdev}"
    pair.server.ip(f"address add {change}")
    pair.server.guest.undo.callback(pair.server.ip, f"address del {change}")
    verbs.finish(process)


@verbs.both_engines
@pytest.mark.networks("side_by_side")
def test_link_down_ends_the_connections_of_rdma_cm(pair):
    drivers.set_parameters(pair.server.guest, peer_timeout=0)
    process = verbs.start_until_ready(pair, "outage/rdma-cm")
    with cuts.link_down(pair, pair.client):
        verbs.finish(process)


@verbs.both_engines
@pytest.mark.long_in_guests
def test_calls_share_ephemeral_ports(pair):
    """The only one is taken, by a connection to somewhere else."""
    for node in pair:
        node.sysctl("net.ipv4.ip_local_port_range", "40000 40000")
        node.spawn([sys.executable, "-I", "-S", "-c", f"""import signal, socket
listener = socket.create_server(("{node.ipv4}", 9))
held = socket.create_connection(("{node.ipv4}", 9))
print("held", flush=True)
signal.pause()"""]).expect("^held$")
    verbs.run_cases(pair, "arrived/", options=["--by-hand"])
