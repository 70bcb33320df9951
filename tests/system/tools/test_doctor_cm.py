# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp doctor where the devices are sound, but rdma_cm does not reach them, or only slowly."""

import pytest

from harness import host
from harness.guest import drivers, network
from harness.guest.guest import Shell
from support.doctor import User, ids, parse, with_state
from support.stock import start_iwpmd

KERNEL = ["--engine", "kernel"]
LONG_NAME = "z" * 32


def root_on(node):
    """Root has no limit on locked memory, and so no warning about it."""
    return User(node, uid=None)


@pytest.mark.long_in_guests
def test_device_that_rdma_cm_has_dropped(pair, port):
    """rdma_cm cannot repeat a wildcard listen on a new device whose name is too long."""
    server, client = pair
    user = root_on(client)
    server.wait_for_listener(port, server.spawn(["rping", "-s", "-a", "0.0.0.0", "-p", port]))
    client.run(f"rdma link delete zwarp1; rdma link add {LONG_NAME} type zwarp netdev veth1")
    user.obey(user.complaint("device-name-long", *KERNEL))

    finding = user.complaint("device-dropped", *KERNEL)
    assert "No such device" in finding["message"] and "zwarp1" in finding["message"]
    user.obey(finding)
    assert "cm" in ids(user.is_well(*KERNEL))
    assert user.can_ping(server, port + 1)


def test_device_on_lo_is_sound(pair):
    """Binding a loopback address chooses no device, which is not the same as finding none."""
    pair.client.run("rdma link delete zwarp1; rdma link add zwarp1 type zwarp netdev lo")
    findings = root_on(pair.client).consult(*KERNEL)

    assert "cm" in ids(findings) and with_state(findings, "ok") == findings


@pytest.mark.networks("side_by_side")
@pytest.mark.long_in_guests
def test_rxe_on_the_same_interface(pair, guest, port):
    user = root_on(pair.client)
    drivers.load(guest, "rxe")
    guest.run("rdma link add rxe1 type rxe netdev veth1")
    assert "rxe1 is on veth1" in user.complaint(
        "interface-shared", *KERNEL, state="warning")["message"]

    guest.run("rdma link delete zwarp1; rdma link add zwarp1 type zwarp netdev veth1")
    finding = user.complaint("device-shadowed", *KERNEL)
    assert "rxe1 is on veth1" in finding["message"]
    user.obey(finding)
    assert user.can_ping(pair.server, port)
    assert pair.client.counter("rx_placed_bytes") > 0


class Contained(Shell):
    """A namespace with its own /sys, as a container has."""

    def __init__(self, guest, name, ipv4):
        super().__init__(guest)
        self.name, self.ipv4 = name, ipv4
        self.wait_for_listener = network.Node(guest, name, "eth0", 0).wait_for_listener

    def spawn(self, command, **options):
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        return super().spawn(["ip", "netns", "exec", self.name, *argv], **options)


@pytest.fixture
def containers(guest):
    """Two, joined by their eth0. The mode can change only while there is no second namespace."""
    def share():
        return guest.run("rdma system set netns shared", check=False).status == 0

    drivers.load(guest, "zwarp")
    guest.run("rdma system set netns exclusive")
    guest.undo.callback(guest.until, "shared mode", share)
    guest.undo.callback(guest.run, "ip -all netns delete")
    guest.run("ip netns add one; ip netns add two; "
              "ip link add eth0 netns one type veth peer eth0 netns two")
    both = [Contained(guest, "one", "10.1.0.1"), Contained(guest, "two", "10.1.0.2")]
    for each in both:
        each.run(f"ip address add {each.ipv4}/24 dev eth0; ip link set eth0 up")
    return both


def recipe():
    page = (host.REPO / "Documentation/containers.md").read_text()
    return page.partition("### In exclusive mode")[2].split("```")[1].removeprefix("sh\n")


@pytest.mark.long
@pytest.mark.networks("side_by_side")
def test_exclusive_mode(containers, guest, port):
    server, client = containers
    user, administrator = root_on(client), root_on(guest)
    user.variables = administrator.variables = {"NETNS": client.name}
    guest.run(["sh", "-ec", recipe()], env={"NETNS": server.name, "NAME": "zwarp0"})
    adding, moving = user.complaint("device-hidden", *KERNEL)["fix"]

    user.obey({"fix": [adding]})
    assert administrator.complaint("device-not-moved", *KERNEL)["fix"] == [moving]
    user.obey({"fix": [moving]})
    assert "cm" in ids(user.is_well(*KERNEL))
    assert user.can_ping(server, port)


@pytest.fixture
def iwpmd(pair, guest):
    """In the initial namespace, from which its queries reach neither node."""
    return start_iwpmd(guest)


@pytest.mark.long_in_guests
def test_port_mapper_is_named(pair, iwpmd):
    user = root_on(pair.client)
    finding = user.complaint("port-mapper", *KERNEL, state="warning")

    assert "10 s" in finding["message"]
    user.obey(finding)
    iwpmd.wait(check=False)
    assert with_state(user.is_well(*KERNEL), "warning") == []


@pytest.mark.long
def test_connect_that_waits_for_a_port_mapper(pair, iwpmd):
    server, client = map(root_on, pair)
    listener = server.spawn(["zwarp", "doctor", "--listen"])
    listener.expect("listening")
    finding = client.complaint("port-mapper-unanswered", pair.server.ipv4)

    contained = client.run(["unshare", "--pid", "--fork", "--mount-proc",
                            "zwarp", "doctor", "--json", "--timeout", 15, pair.server.ipv4])
    assert ids(parse(contained.stdout))[-2:] == ["connect-slow", "transfer"]
    client.obey(finding)
    iwpmd.wait(check=False)
    assert ids(client.is_well(pair.server.ipv4)) == ["listener", "ports", "ports", "transfer"]
