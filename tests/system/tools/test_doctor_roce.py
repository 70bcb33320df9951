# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp doctor with RoCE links: on one machine, between two of them, and against other kinds."""

import pytest

from harness.guest import drivers
from support import stock
from support.doctor import User, ids, with_state

pytestmark = pytest.mark.roce(only=True)

KERNEL = ["--engine", "kernel"]
QP1_PORT = 62501
PORTS = f"{drivers.PARAMETERS}/ports"
# What waits for a blocked port in vain takes four times this.
PATIENT = ["--timeout", 3]


@pytest.fixture
def user(pair):
    """Root has no limit on locked memory, and so no warning about it."""
    return User(pair.client, uid=None)


@pytest.fixture
def firewalls(hosts):
    for each in hosts:
        each.install("nft")
        each.node.guest.undo.callback(each.as_root, "nft flush ruleset")


def messages(findings):
    assert with_state(findings, "ok") == findings
    return {finding["id"]: finding["message"] for finding in findings}


@pytest.mark.roce(only=True, quick=True)
def test_sound_link(pair, hosts):
    said = messages([each for each in hosts[1].consult(*KERNEL) if each["id"] != "memlock-low"])

    assert "zwarp1, a RoCE link, is on veth1" in said["link"]
    assert said["cm"] == "rdma_cm binds 10.0.0.2 to zwarp1"
    assert f"UDP port {QP1_PORT}" in said["qp1"]


def test_what_hinders_only_iwarp_is_left_out(pair, guest, user, port):
    stock.start_iwpmd(guest)
    pair.client.run(["rdma", "dev", "set", "zwarp1", "name", "z" * 40])

    assert "cm" in messages(user.consult(*KERNEL))
    assert user.can_ping(pair.server, port)


def stack(node, kind, *addresses):
    """Put an interface above the node's, and return its name."""
    name = f"upper{node.index}"
    # Otherwise the interface below a macvlan may be the first to answer for its address.
    node.sysctl("net.ipv4.conf.all.arp_ignore", 1)
    node.ip(f"link add {name} link {node.netdev} type {kind}", f"link set {name} up",
            *(f"address add {address}/24 dev {name}" for address in addresses))
    node.guest.undo.callback(node.ip, f"link delete {name}")
    return name


@pytest.mark.parametrize("kind", ["vlan id 5", "macvlan"])
def test_address_above_the_link(pair, hosts, user, kind):
    for node in pair:
        stack(node, kind, f"10.5.0.{node.index + 1}")
    for address in (f"{pair.client.ipv4}/24 dev veth1", f"{pair.client.ipv6}/64 dev veth1 nodad"):
        pair.client.ip(f"address delete {address}")
        pair.client.guest.undo.callback(pair.client.ip, f"address add {address}")
    hosts[0].listen()

    said = messages(user.consult(*KERNEL))
    assert "with upper1 at 10.5.0.2" in said["link"] and "10.5.0.2 to zwarp1" in said["cm"]
    assert "transfer" in messages(hosts[1].consult("10.5.0.1"))


def test_ports_changed_after_the_link_was_made(pair, guest, hosts, user, port):
    guest.write(PORTS, "5000-5010")
    drivers.attach(pair.server, "zwarp_roce")
    hosts[0].listen()

    finding = user.complaint("qp1-port-stale", *KERNEL)
    assert f"port {QP1_PORT} " in finding["message"] and "5001" in finding["message"]
    assert hosts[1].complaint("qp1-port-stale", pair.server.ipv4)["fix"] == finding["fix"]
    user.obey(finding)
    assert "5001" in messages(user.consult(*KERNEL))["qp1"]
    assert user.can_ping(pair.server, port)


_OCCUPY = f"""
import signal, socket, sys
held = socket.socket(type=socket.SOCK_DGRAM)
held.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, sys.argv[1].encode())
held.bind(("", {QP1_PORT}))
print("held")
signal.pause()
"""


def test_qp1_could_not_open_its_port(pair, hosts, user):
    node = pair.client
    # A link-local address would come late, and make the module try again.
    node.ip("link add upper1 type bridge", "link set upper1 addrgenmode none", "link set upper1 up",
            "address add 10.5.0.2/24 dev upper1")
    node.guest.undo.callback(node.ip, "link delete upper1")
    owner = hosts[1].python(_OCCUPY, "upper1")
    owner.expect("held")
    node.ip("link set veth1 master upper1")
    node.guest.until("complaint", lambda: "cannot receive on UDP" in node.run(["dmesg"]).stdout)
    owner.kill()
    owner.wait(check=False)

    finding = user.complaint("qp1-closed", *KERNEL)
    assert "on upper1" in finding["message"]
    user.obey(finding)
    assert "qp1" in ids(user.is_well(*KERNEL))


def test_a_link_of_each_kind(pair, user):
    pair.client.run("rdma link add second type zwarp netdev veth1")
    finding = user.complaint("device-shadowed", *KERNEL, state="warning")

    assert finding["message"].endswith("to the older, zwarp1") and "second" in finding["note"]


@pytest.mark.networks("namespaces", "two_guests")
def test_open_path(pair, hosts):
    hosts[0].listen()

    for address in (pair.server.ipv4, pair.server.ipv6):
        with stock.placing(pair, 128 << 10):
            said = messages(hosts[1].consult(address))
        assert "from a RoCE link here to a RoCE link" in said["transfer"]


def test_own_addresses(pair, hosts):
    server = hosts[0]
    server.listen()

    assert "Ethernet address" in server.complaint("roce-loopback", "127.0.0.1")["note"]
    assert "transfer" in messages(server.consult(pair.server.ipv4))


@pytest.mark.parametrize("side, rule, id, words", [
    (0, f"udp dport {QP1_PORT} drop", "qp1-blocked", f"UDP port {QP1_PORT} of 10.0.0.1"),
    (1, f"udp dport {QP1_PORT} reject", "qp1-blocked", f"UDP port {QP1_PORT} of 10.0.0.2"),
    (0, "meta l4proto udp drop", "port-dropped", "UDP ports 62500-63500 of 10.0.0.1, which RoCE"),
    (0, "tcp dport 62500-63500 drop", "port-dropped", "TCP ports 62500-63500 of 10.0.0.1"),
], ids=["request", "reply", "udp", "tcp"])
def test_blocked_port(pair, hosts, firewalls, port, side, rule, id, words):
    server, client = hosts
    hosts[side].filter(rule)
    server.listen()
    finding = client.complaint(id, pair.server.ipv4, *PATIENT)

    assert words in finding["message"]
    client.obey(finding)
    assert "transfer" in messages(client.consult(pair.server.ipv4))
    assert client.can_ping(pair.server, port)


@pytest.mark.parametrize("side", [0, 1])
def test_against_an_iwarp_link(pair, hosts, port, side):
    server, client = hosts
    drivers.attach(pair[side], "zwarp")
    server.listen()
    finding = client.complaint("kinds-differ", pair.server.ipv4)

    assert f"{pair[side].ipv4} has zwarp{side}, an iWARP link" in finding["message"]
    assert f"give {pair[side].ipv4} one too" in finding["note"]
    client.obey(finding)
    assert "from the module" in messages(client.consult(pair.server.ipv4))["transfer"]
    assert client.can_ping(pair.server, port)


def test_against_the_user_level_engine(pair, hosts):
    """The RoCE link hides a younger iWARP link, so none need be added."""
    server, client = hosts
    pair.client.run("rdma link add second type zwarp netdev veth1")
    server.listen("--engine", "user")
    finding = client.complaint("kinds-differ", pair.server.ipv4)

    assert finding["message"].endswith("10.0.0.1 has the user-level engine")
    assert [step["command"] for step in finding["fix"]] == ["rdma link delete zwarp1"]
    client.obey(finding)
    assert "to the user-level engine" in messages(client.consult(pair.server.ipv4))["transfer"]


def test_missing_device_is_to_be_of_the_same_kind(pair, hosts):
    server, client = hosts
    pair.server.run("rdma link delete zwarp0")
    server.listen()

    client.obey(client.complaint("device-missing", pair.server.ipv4))
    assert "to a RoCE link" in messages(client.consult(pair.server.ipv4))["transfer"]


@pytest.mark.networks("two_guests")
@pytest.mark.kernels("6.12")
@pytest.mark.parametrize("driver, words", [("rxe", "rxe0, which speaks RoCE on the wire"),
                                           ("siw", "siw0, an iWARP device")], ids=["rxe", "siw"])
def test_against_another_driver(pair, hosts, driver, words):
    server, client = hosts
    drivers.attach(pair.server, driver)
    drivers.unload(pair.server.guest, "zwarp")
    server.listen()
    assert f"engine and {words}" in client.complaint("kinds-differ", pair.server.ipv4)["message"]

    drivers.load(pair.server.guest, "zwarp", roce=pair.server.netdev)
    finding = client.complaint("kinds-differ", pair.server.ipv4)
    assert f"10.0.0.1 has {words}" in finding["message"]
    client.obey(finding)
    assert "transfer" in messages(client.consult(pair.server.ipv4))


@pytest.mark.networks("two_guests")
def test_iwarp_link_against_a_host_with_only_rxe(pair, hosts):
    server, client = hosts
    drivers.attach(pair.client, "zwarp")
    drivers.attach(pair.server, "rxe")
    drivers.unload(pair.server.guest, "zwarp")
    server.listen()

    finding = client.complaint("kinds-differ", pair.server.ipv4, state="warning")
    assert "rxe0" in finding["message"] and "zwarp run" in finding["note"]
