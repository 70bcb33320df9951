# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The networks that join two RDMA devices: within one guest, or between two."""

import socket
import sys
import time
from contextlib import ExitStack
from typing import Any, Callable, NamedTuple, Optional, Sequence

from ..fetch.kernels import Kernel
from ..host import Argument
from . import qemu
from .guest import Command, Guest, Shell
from .process import CommandFailed, Process

MTU = 1500
DELAY = "2ms"  # in each direction, where a test asks for it
VERBS_TEST = "build/tests/verbs/verbs-test"
_TCP_LISTEN = "0A"

# Crosses the link once in each family, while the guest still has one CPU.
_WARM_UP = """
import _socket as s, sys
for family, address in zip((s.AF_INET, s.AF_INET6), sys.argv[1:]):
    knock = s.socket(family)
    knock.settimeout(10)
    try:
        knock.connect((address, 9))
    except ConnectionRefusedError:
        pass
"""


def parse_counters(line: str) -> dict[str, int]:
    """Read "link DEVICE/1 NAME VALUE..."."""
    words = line.split()
    return {name: int(value) for name, value in zip(words[2::2], words[3::2])}


class Node(Shell):
    """One end of a link: a netdev, its addresses and, once attached, its RDMA device."""

    native = False  # whether it is in a sandbox, where the device is the user-level engine's

    def __init__(self, guest: Guest, netns: str, netdev: str, index: int) -> None:
        super().__init__(guest, netns)
        self.netdev = netdev
        self.index = index
        self.ipv4 = f"10.0.0.{index + 1}"
        self.ipv6 = f"fd00::{index + 1}"
        self.device = ""
        self.driver = ""  # of that device, as drivers.attach() takes it
        self.impaired = False
        self.delayed = False

    @property
    def has_roce_link(self) -> bool:
        return self.driver == "zwarp_roce"

    def place(self, family: str = "ipv4") -> str:
        """Return its address and namespace, as verbs-test takes them."""
        address: str = getattr(self, family)
        return address + (f"@{self.netns}" if self.netns else "")

    def ip(self, *commands: str, family: str = "") -> None:
        """Run several commands of ip(8) for the price of one."""
        self.run(["ip", *family.split(), "-batch", "-"], input="\n".join(commands).encode())

    def netem(self, settings: str) -> None:
        """Impair what this end sends, as in "loss 1% delay 2ms"; "" ends that."""
        if "delay" not in settings:
            settings += f" delay {DELAY if self.delayed else '0ms'}"
        if "loss" not in settings:
            settings += " loss 0%"
        # Changing the qdisc, where removing it would drop the packets that it holds.
        self.run(["tc", "qdisc", "replace", "dev", self.netdev, "root", "netem",
                  *settings.split()])
        if not self.impaired:
            self.impaired = True
            self.guest.undo.callback(self._remove_netem)

    def delay_packets(self) -> None:
        """Make the wire take time for the rest of the test, whatever else is done to it."""
        self.delayed = True
        self.netem("")

    def lose_packets(self) -> None:
        """Lose about one packet in a hundred."""
        self.netem("loss 1% delay 1ms")

    def _remove_netem(self) -> None:
        self.impaired = self.delayed = False
        self.run(["tc", "qdisc", "del", "dev", self.netdev, "root"])

    def set_mtu(self, mtu: int) -> None:
        self.guest.undo.callback(self.ip, f"link set {self.netdev} mtu {MTU}")
        self.ip(f"link set {self.netdev} mtu {mtu}")

    def counters(self) -> dict[str, int]:
        """Return the RDMA device's counters, from `rdma statistic`."""
        return parse_counters(
            self.run(["rdma", "statistic", "show", "link", f"{self.device}/1"]).stdout)

    def counter(self, name: str) -> int:
        """Return one counter of a kernel's device. Unlike counters(), this starts no program."""
        return int(self.read(f"/sys/class/infiniband/{self.device}/ports/1/hw_counters/{name}"))

    def tcp_statistic(self, name: str) -> int:
        names, values = (line.split() for line in self._net("snmp") if line.startswith("Tcp:"))
        return int(values[names.index(name)])

    def link_bytes(self) -> int:
        """Return the bytes that the netdev has sent and received."""
        table = dict(line.split(":") for line in self._net("dev"))
        fields = {name.strip(): row for name, row in table.items()}[self.netdev].split()
        return int(fields[0]) + int(fields[8])

    def _net(self, table: str) -> list[str]:
        lines = self.read(f"/proc/thread-self/net/{table}").splitlines()
        return [line for line in lines if ":" in line]

    def tcp_sockets(self) -> list[list[str]]:
        """Return the rows of /proc/net/tcp and tcp6."""
        return [line.split() for line in self._net("tcp") + self._net("tcp6")]

    def _has_own_ports(self) -> bool:
        """Return whether its rdma_cm ports may be other than TCP ports."""
        return self.driver == "rxe" or self.has_roce_link

    def _listens(self, port: int) -> bool:
        if self._has_own_ports():
            listing = self.run(["rdma", "resource", "show", "cm_id"]).stdout
            if any("LISTEN" in line and f":{port} " in line for line in listing.splitlines()):
                return True
        return any(row[3] == _TCP_LISTEN and row[1].endswith(f":{port:04X}")
                   for row in self.tcp_sockets())

    def wait_for_listener(self, port: int, server: Optional[Process] = None,
                          timeout: float = 60) -> None:
        """Wait until a TCP or rdma_cm port is open; give up at once if the server ends."""
        deadline = time.monotonic() + timeout * self.guest.kernel.slowdown
        while not self._listens(port):
            if time.monotonic() > deadline or server and server.status is not None:
                raise CommandFailed(f"nothing listens on port {port}: {server or ''}")
            time.sleep(0.05)


class Pair(NamedTuple):
    server: Node
    client: Node

    @property
    def guests(self) -> list[Guest]:
        return list(dict.fromkeys(node.guest for node in self))

    @property
    def native(self) -> bool:
        return self.server.native

    def verbs_test(self, *arguments: Argument, family: str = "ipv4") -> list[Argument]:
        """Return the command that runs verbs-test as both ends, the client being the active one."""
        return [VERBS_TEST, "--active", self.client.place(family),
                "--passive", self.server.place(family), *arguments]

    def converse(self, server: Command, client: Command, port: int, timeout: float = 120,
                 watch: Optional[Callable[[Process], None]] = None,
                 **options: Any) -> tuple[Process, Process]:
        """Run a server and, once it listens on port, a client. Both must succeed.

        watch is given the client as soon as it has started. The options are those of spawn().
        """
        listener = self.server.spawn(server, **options)
        self.server.wait_for_listener(port, listener)
        try:
            caller = self.client.spawn(client, **options)
            if watch:
                watch(caller)
            caller.wait(timeout)
        except CommandFailed as error:
            raise CommandFailed(f"{error}\nThe server: {listener}") from None
        return listener.wait(timeout), caller


def namespaces(guest: Guest) -> Pair:
    """Join the network namespaces "server" and "client" by veth."""
    pair = Pair(Node(guest, "server", "veth0", 0), Node(guest, "client", "veth1", 1))
    guest.run(["ip", "-batch", "-"], input=b"netns add server\nnetns add client\n"
              b"link add veth0 netns server type veth peer veth1 netns client\n")
    for node in pair:
        _configure(node)
    return _warmed_up(pair)


def side_by_side(guest: Guest) -> Pair:
    """Put both ends of a veth pair in the initial namespace, where every driver can work.

    Both addresses are then local, and would be reached over lo. So each gets a route over the
    opposite end, ahead of the local table, which stays first only for what has arrived.
    """
    pair = Pair(Node(guest, "", "veth0", 0), Node(guest, "", "veth1", 1))
    pair.server.ip("link add veth0 type veth peer veth1")
    for node in pair:
        _configure(node)
        guest.write(f"/proc/sys/net/ipv4/conf/{node.netdev}/accept_local", 1)
    for family, field in (("-4", "ipv4"), ("-6", "ipv6")):
        commands = ["rule add pref 30 lookup local", "rule del pref 0"]
        for node, other in (pair, pair[::-1]):
            source, target, table = getattr(node, field), getattr(other, field), 100 + node.index
            commands += [f"rule add pref 10 iif {node.netdev} lookup local",
                         f"rule add pref 15 from {source} to {source} lookup local",
                         f"rule add pref 20 to {target} lookup {table}",
                         f"route add {target} dev {node.netdev} src {source} table {table}"]
        pair.server.ip(*commands, family=family)
    return _warmed_up(pair)


def two_guests(kernel: Kernel, boot: Callable[[qemu.Machine], Guest],
               taps: Sequence[int] = ()) -> Pair:
    """Join two guests' cards: virtio-net on the taps, or else e1000 on a socket pair.

    boot makes each guest, and owns it.
    """
    nodes = []
    with ExitStack() as ends:
        cables = taps or [ends.enter_context(end).fileno() for end in socket.socketpair()]
        for index, cable in enumerate(cables):
            card = qemu.Card(cable, bool(taps), f"52:54:00:00:00:0{index + 1}")
            guest = boot(qemu.Machine(kernel, card=card))
            guest.run(["modprobe", card.driver])
            nodes.append(Node(guest, "", "eth0", index))
            _configure(nodes[-1])
    return _warmed_up(Pair(*nodes))


def _configure(node: Node) -> None:
    # Duplicate detection would keep IPv6 unusable for a second or two.
    node.write(f"/proc/sys/net/ipv6/conf/{node.netdev}/accept_dad", 0)
    node.ip(f"address add {node.ipv4}/24 dev {node.netdev}",
            f"address add {node.ipv6}/64 dev {node.netdev} nodad",
            f"link set {node.netdev} up", "link set lo up")


def _warmed_up(pair: Pair) -> Pair:
    pair.client.run([sys.executable, "-I", "-S", "-c", _WARM_UP,
                     pair.server.ipv4, pair.server.ipv6])
    for guest in pair.guests:
        guest.start_all_cpus()
    return pair
