# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Devices on each kind of netdev, several devices at once, and network namespaces."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.guest import drivers
from harness.guest.network import Node, Pair
from support import stock

ROUNDS = 3
SIZE = 40000  # enough to be sent by reference

# For each kind: its module, and the commands that put "top" over the veth "wire".
STACKS = {
    "vlan": ("8021q", ["link add top link wire type vlan id 7"]),
    "bridge": ("bridge", ["link add top type bridge", "link set wire master top"]),
    "bond": ("bonding", ["link add top type bond mode active-backup", "link set wire master top"]),
}

# Makes tun0 and tun1, and passes the packets of each to the other.
TUNNEL = """
import fcntl, os, select
TUNSETIFF, IFF_TUN_WITHOUT_HEADER = 0x400454ca, 0x1001
ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
for index, end in enumerate(ends):
    name = (b"tun%d" % index).ljust(16, bytes(1))
    fcntl.ioctl(end, TUNSETIFF, name + IFF_TUN_WITHOUT_HEADER.to_bytes(24, "little"))
print("ready", flush=True)
while True:
    for end in select.select(ends, [], [])[0]:
        packet = os.read(end, 65536)
        try:
            os.write(ends[ends.index(end) - 1], packet)
        except OSError:  # the other end is not up yet
            pass
"""


@pytest.fixture
def rooms(guest):
    """The names of two new network namespaces, which take their netdevs with them at the end."""
    names = ["left", "right"]
    Node(guest, "", "", 0).ip(*(f"netns add {name}" for name in names))
    guest.undo.callback(Node(guest, "", "", 0).ip, *(f"netns delete {name}" for name in names))
    return names


def bring_up(node, *commands):
    """Run ip's commands to make a node's netdev, then give that an address and a device."""
    node.ip(*commands, f"address replace {node.ipv4}/24 dev {node.netdev}",
            f"link set {node.netdev} up", "link set lo up")
    drivers.attach(node, "zwarp")
    return node


def connect_by_hand(pair, port):
    with stock.placing({*pair}, 2 * ROUNDS * (SIZE + 1024)):
        stock.pingpong(pair, port + 1, "rc", SIZE, "-e", count=ROUNDS)
        stock.pingpong(pair, port + 2, "ud", 1024, "-e", count=ROUNDS)


def connect_both_ways(pair, port):
    stock.rping(pair, port, pair.server.ipv4, count=ROUNDS)
    connect_by_hand(pair, port)


def needs_hardware_address(kernel):
    """That is how the rdma_cm of Linux 6.1 finds a device, and it cannot be all zeros."""
    return kernel.release.startswith("6.1.")


def test_lo(guest, rooms, port, kernel):
    node = Node(guest, rooms[0], "lo", 0)
    node.ipv4 = "127.0.0.1"
    if needs_hardware_address(kernel):
        node.ip("link set lo address 02:00:00:00:00:01")
    node.ip("link set lo up")
    drivers.attach(node, "zwarp")
    connect_both_ways(Pair(node, node), port)


@pytest.mark.parametrize("address, bound", [
    ("127.0.0.1", "0.0.0.0"), ("127.0.0.1", "127.0.0.1"), stock.long("::1", "::")])
def test_loopback_address_without_a_device_on_lo(pair, port, address, bound):
    for node in pair:
        stock.rping(Pair(node, node), port, address, bound, count=ROUNDS)


def test_dummy(guest, rooms, port):
    guest.run(["modprobe", "dummy", "numdummies=0"])
    node = bring_up(Node(guest, rooms[0], "top", 0), "link add top type dummy")
    connect_both_ways(Pair(node, node), port)


@pytest.mark.parametrize("kind", stock.only_long_but(["bridge"], STACKS))
@pytest.mark.long_in_guests
def test_netdev_over_another(guest, rooms, port, kind):
    module, commands = STACKS[kind]
    guest.run(["modprobe", module])
    pair = Pair(*(Node(guest, room, "top", index) for index, room in enumerate(rooms)))
    pair.server.ip(f"link add wire type veth peer wire netns {pair.client.netns}")
    for node in pair:
        bring_up(node, *commands, "link set wire up")

    connect_both_ways(pair, port)
    assert pair.client.link_bytes() >= 2 * ROUNDS * SIZE


@pytest.mark.long_in_guests
def test_tun(guest, rooms, port, kernel):
    guest.run(["modprobe", "tun"])
    guest.spawn([sys.executable, "-I", "-S", "-c", TUNNEL]).expect("^ready$")
    pair = Pair(*(Node(guest, room, f"tun{index}", index) for index, room in enumerate(rooms)))
    for node in pair:
        guest.run(["ip", "link", "set", node.netdev, "netns", node.netns])
        bring_up(node)

    (connect_by_hand if needs_hardware_address(kernel) else connect_both_ways)(pair, port)
    assert pair.client.link_bytes() >= 2 * ROUNDS * SIZE


@pytest.mark.long
def test_several_devices_at_once(guest, rooms, port):
    pairs = []
    for link in range(3):
        pair = Pair(*(Node(guest, room, f"wire{link}", 2 * link + side)
                      for side, room in enumerate(rooms)))
        pair.server.ip(f"link add wire{link} type veth peer wire{link} netns {pair.client.netns}")
        for side, node in enumerate(pair):
            node.ipv4 = f"10.0.{link}.{side + 1}"
            bring_up(node)
        pairs.append(pair)

    # One wildcard listener serves them all, and each connection gets the device of its address.
    server = pairs[0].server
    server.wait_for_listener(port, server.spawn(["rping", "-s", "-P", "-S", 3000, "-p", port]))
    for pair in pairs:
        with stock.placing(pair, 2 * ROUNDS * 3000):
            pair.client.run(["rping", "-c", "-V", "-C", ROUNDS, "-S", 3000, "-p", port,
                             "-a", pair.server.ipv4])

    with ThreadPoolExecutor(len(pairs)) as pool:
        for done in [pool.submit(stock.pingpong, pair, port + 1 + link, "rc", SIZE, "-e")
                     for link, pair in enumerate(pairs)]:
            done.result()
    for pair in pairs:
        assert all(stock.placed([node]) >= 20 * SIZE for node in pair)


@pytest.mark.parametrize("wildcard", ["0.0.0.0", stock.long("::")])
def test_wildcard_listener_stays_in_its_namespace(pair, port, wildcard):
    server, client = pair
    listener = server.spawn(["rping", "-s", "-a", wildcard, "-p", port])
    server.wait_for_listener(port, listener)

    for elsewhere in (client, Node(server.guest, "", "lo", 0)):
        assert not [row for row in elsewhere.tcp_sockets() if row[1].endswith(f":{port:04X}")]
    # So the port is still free in the other namespace, and the first listener hears nothing.
    address = client.ipv6 if ":" in wildcard else client.ipv4
    stock.rping(Pair(client, server), port, address, wildcard, count=ROUNDS)
    assert (listener.status, listener.output) == (None, "")
