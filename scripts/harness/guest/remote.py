# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A real host, reached by ssh, that serves as a guest does. Nothing is installed or set on it."""

import json
import shlex
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..cli import HarnessError
from .channel import Channel, GuestDied
from .guest import Command, Guest, Shell
from .network import Node
from .process import Process

_INSIDE = Path(__file__).with_name("inside")
_LOGIN_SECONDS = 120
_PARAMETERS = "/sys/module/zwarp/parameters"

# The only command that the host's shell sees. Everything else arrives on its input, as data.
_BOOTSTRAP = ("import json, sys, types; "
              "sys.version_info >= (3, 9) or sys.exit('Python 3.9 or later is needed'); "
              "[exec(source, vars(sys.modules.setdefault(name, types.ModuleType(name)))) "
              "for name, source in json.loads(sys.stdin.buffer.readline())]; "
              "sys.modules['inside.over_ssh'].Visitor().visit()")


class _Anywhere(Shell):
    def spawn(self, command: Command, **options: Any) -> Process:
        """The checkout is not there to start in, and a program may well be missing."""
        options.setdefault("cwd", Path("/"))
        try:
            return super().spawn(command, **options)
        except OSError as error:
            raise HarnessError(f"cannot run {error.filename} on {self.guest}: {error.strerror}") \
                from None


class Host(_Anywhere, Guest):
    def __init__(self, destination: str) -> None:
        Shell.__init__(self, self)
        self.destination = destination
        self.kernel = SimpleNamespace(slowdown=1)  # type: ignore[assignment]
        self.processes = []
        self.undo = ExitStack()
        self._resources = ExitStack()
        try:
            self._log_in()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Host":
        return self

    def __str__(self) -> str:
        return self.destination

    def _log_in(self) -> None:
        self._folder = Path(self._resources.enter_context(
            tempfile.TemporaryDirectory(prefix="zwarp-")))
        ours, theirs = socket.socketpair()
        self._resources.enter_context(ours)
        with theirs, open(self._folder / "console", "w") as console:
            try:
                ssh = subprocess.Popen(
                    ["ssh", "-T", "--", self.destination,
                     shlex.join(["python3", "-I", "-c", _BOOTSTRAP])],
                    stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=console)
            except OSError as error:
                raise HarnessError(f"cannot run ssh: {error.strerror}") from None
        self._resources.callback(self._log_out, ssh, ours)
        sources = [(f"inside.{name}", (_INSIDE / f"{name}.py").read_text())
                   for name in ("agent", "over_ssh")]
        self.channel = Channel(ours, self.console, 1)
        try:
            ours.sendall(json.dumps(sources).encode() + b"\n")
            self.channel.wait_for_agent(_LOGIN_SECONDS)
        except (GuestDied, OSError):
            raise HarnessError(f"cannot start python3 on {self} through ssh, or its login prints "
                               f"to standard output:\n{self.console()}") from None

    @staticmethod
    def _log_out(ssh: "subprocess.Popen[bytes]", connection: socket.socket) -> None:
        """At the end of its input, the agent ends the programs that it started."""
        with suppress(OSError, subprocess.TimeoutExpired):
            connection.shutdown(socket.SHUT_WR)
            ssh.wait(5)
        ssh.kill()
        ssh.wait()

    def check_kernel(self) -> None:
        pass


def choose_link(listing: str, wanted: str, where: object) -> dict[str, Any]:
    """Return one entry of `rdma -j link`: that of the wanted device, or else the only one."""
    links: dict[str, dict[str, Any]] = {
        link["ifname"]: link for link in reversed(json.loads(listing or "[]")) if "netdev" in link}
    if wanted in links or not wanted and len(links) == 1:
        return links[wanted or next(iter(links))]
    if not links:
        raise HarnessError(f"{where} has no RDMA device on a network interface")
    raise HarnessError(f"{where} has {', '.join(sorted(links))}; name one with --devices")


class End(_Anywhere, Node):
    """A device that the host already has, with the first IPv4 address of its interface."""

    def __init__(self, host: Host, device: str, index: int) -> None:
        link = choose_link(host.run(["rdma", "-j", "link"]).stdout, device, host)
        Node.__init__(self, host, "", link["netdev"], index)
        self.device = link["ifname"]
        listing = json.loads(self.run(["ip", "-j", "-4", "address", "show", "dev",
                                       self.netdev]).stdout)
        addresses = [each["local"] for entry in listing for each in entry.get("addr_info", [])]
        if not addresses:
            raise HarnessError(f"{self.netdev} on {host} has no IPv4 address")
        self.ipv4 = addresses[0]

    def _has_own_ports(self) -> bool:
        return True  # it may be any kind of device

    def facts(self) -> dict[str, Any]:
        facts = {"host": str(self.guest), "kernel": self.read("/proc/sys/kernel/osrelease").strip(),
                 "device": self.device, "netdev": self.netdev, "address": self.ipv4,
                 "mtu": int(self.read(f"/sys/class/net/{self.netdev}/mtu"))}
        with suppress(FileNotFoundError, PermissionError):
            facts["zwarp"] = {name: self.read(f"{_PARAMETERS}/{name}").strip()
                              for name in self.listdir(_PARAMETERS)}
        return facts
