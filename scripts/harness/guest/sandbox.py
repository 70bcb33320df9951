# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs the user-level engine on this machine, in namespaces of its own and with no privilege."""

import functools
import os
import re
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import build, host
from ..cli import HarnessError
from . import network
from .channel import Channel
from .guest import Command, Guest, Shell
from .network import Node, Pair
from .process import Process

COMMAND = "build/bin/zwarp"
_MACHINERY = ("ip", "tc", sys.executable)
_SANITIZER_OPTIONS = {"ASAN": "detect_leaks=1", "UBSAN": "print_stacktrace=1",
                      "TSAN": "die_after_fork=0:halt_on_error=1:atexit_sleep_ms=0"}

_INSIDE = 'mount -t tmpfs run /run && exec "$@"'
_OWN_HOST = 'hostname "$0" && mount -t sysfs sysfs /sys && exec "$@"'


class NoNamespaces(HarnessError):
    """The machine lets no ordinary user make namespaces."""


@dataclass(frozen=True)
class Engine:
    """A build of the engine. It stands where a guest has its kernel."""

    sanitizer: str = ""
    instrumented = False

    @property
    def slowdown(self) -> int:
        return 3 if self.sanitizer else 1

    @property
    def library(self) -> str:
        folder = f"tests/userspace/{self.sanitizer}" if self.sanitizer else "lib/zwarp"
        return f"build/{folder}/libzwarp-user.so"


ENGINES = {"native": Engine(), "native_asan": Engine("asan"), "native_tsan": Engine("tsan")}


def _as_nobody(checkout: Path, spare: Path) -> list[host.Argument]:
    """Return the words by which root becomes nobody, who sees the checkout and the cache.

    What is in the cache cannot be moved. So a folder that bars the way to it, such as root's
    home, is covered by one that holds nothing else.
    """
    steps: list[list[host.Argument]] = [["mount", "--bind", host.REPO, checkout]]
    host.CACHE.mkdir(parents=True, exist_ok=True)
    if barred := [each for each in host.CACHE.parents if not each.stat().st_mode & stat.S_IXOTH]:
        steps += [["mount", "--bind", host.CACHE, spare],
                  ["mount", "-t", "tmpfs", "-o", "mode=755", "cover", barred[-1]],
                  ["mount", "--bind", "--mkdir", spare, host.CACHE]]
    script = [*(shlex.join(map(str, step)) for step in steps), 'exec "$@"']
    return ["unshare", "--mount", "sh", "-c", " && ".join(script), "sh", "setpriv",
            f"--reuid={host.NOBODY}", f"--regid={host.NOBODY}", "--clear-groups"]


@functools.cache
def _build(engine: Engine) -> None:
    build.make("user", engine.library)


class _UnderEngine(Shell):
    """Starts each program through `zwarp run`, with no capability and no locked memory."""

    guest: "Sandbox"
    counters_folder: Path
    hostname = ""  # if set, its programs have that name, and their own interfaces in /sys

    def spawn(self, command: Command, **options: Any) -> Process:
        argv = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        if argv[0] not in _MACHINERY:
            argv = [*self.guest.launcher(), *argv]
        if self.hostname:
            argv = ["unshare", "--uts", "--mount", "sh", "-c", _OWN_HOST, self.hostname, *argv]
        options["env"] = {"ZWARP_COUNTERS": str(self.counters_folder), **self.guest.settings,
                          **(options.get("env") or {})}
        return super().spawn(argv, **options)


class Sandbox(_UnderEngine, Guest):
    """Serves as a guest does. Nothing in it can reach this machine's network, or outlive it."""

    def __init__(self, engine: Engine = Engine()) -> None:
        Shell.__init__(self, self)
        self.engine = engine
        self.kernel = engine  # type: ignore[assignment]
        self.processes = []
        self.settings: dict[str, str] = {}  # added to each program's environment
        self.may_capture = False  # whether its programs may open packet sockets
        self.undo = ExitStack()
        self._resources = ExitStack()
        self._folder = Path(tempfile.mkdtemp(prefix="zwarp-")).resolve()
        self._resources.callback(shutil.rmtree, self._folder, ignore_errors=True)
        try:
            _build(engine)
            self._folder.chmod(0o755)
            self.shared = self.make_folder("shared")
            self.counters_folder = self.make_folder("counters")
            self._reports = self.make_folder("reports")
            self._enter()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Sandbox":
        return self

    def make_folder(self, name: str) -> Path:
        """Return a new folder that both sides can write."""
        folder = self._folder / name
        folder.mkdir()
        if os.geteuid() == 0:
            os.chown(folder, host.NOBODY, host.NOBODY)
        return folder

    def _enter(self) -> None:
        ours, theirs = socket.socketpair()
        self._resources.enter_context(ours)
        self.checkout = host.REPO
        outer: list[host.Argument] = []
        if os.geteuid() == 0:
            self.checkout = self.make_folder("checkout")
            outer = _as_nobody(self.checkout, self.make_folder("cache"))
        self.start_folder = self.checkout
        with theirs, open(self._folder / "console", "w") as console:
            keeper = subprocess.Popen(
                [*map(str, outer), "unshare", "--map-root-user", "--net", "--mount", "--pid",
                 "--kill-child", "--mount-proc", "sh", "-c", _INSIDE, "sh", sys.executable, "-I",
                 str(self.checkout / "scripts/harness/guest/inside/agent.py"),
                 str(theirs.fileno())],
                env={"PATH": host.SYSTEM_PATH}, cwd="/", pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL, stdout=console, stderr=console)
        self._resources.callback(keeper.wait)
        self._resources.callback(keeper.kill)
        self.channel = Channel(ours, self.console, self.engine.slowdown)
        try:
            self.channel.wait_for_agent(60)
        except HarnessError:
            raise NoNamespaces("cannot make user and network namespaces as an ordinary user:\n"
                               + self.console()) from None

    def hide_temporary_files(self) -> None:
        """Give it a /tmp of its own, for programs that use fixed names there."""
        script = """
            mount --rbind --mkdir "$1" /run/folder && mount --rbind --mkdir "$2" /run/checkout &&
            mount -t tmpfs tmp /tmp &&
            mount --rbind --mkdir /run/folder "$1" && mount --rbind --mkdir /run/checkout "$2"
        """
        Shell.spawn(self, ["sh", "-c", script, "sh", self._folder, self.checkout]).wait()

    def launcher(self) -> list[str]:
        """Return the words that go before a program's own."""
        powerless = ["prlimit", "--memlock=0", "setpriv", "--inh-caps=-all",
                     "--bounding-set=-all" + (",+net_raw" if self.may_capture else "")]
        name = self.engine.sanitizer
        if not name:
            return [*powerless, str(self.checkout / COMMAND), "run", "--engine", "user", "--"]
        # A runtime has to be loaded ahead of what it checks, so this does without the command.
        # And they are older than the address randomisation of some kernels.
        runtime = host.output(["g++", f"-print-file-name=lib{name}.so"]).strip()
        library = self.checkout / self.engine.library
        return [*powerless, "setarch", "--addr-no-randomize", "env",
                f"LD_PRELOAD={runtime}:{library}", f"LD_LIBRARY_PATH={library.parent}",
                *(f"{each}_OPTIONS=log_path={self._reports}/{name}:{options}"
                  for each, options in _SANITIZER_OPTIONS.items())]

    def set_parameter(self, name: str, value: object) -> None:
        """Do what writing the module's parameter would, for programs started from now on."""
        self.settings[f"ZWARP_{name.upper()}"] = str(value)

    def log(self) -> str:
        """Return what the engine has said, among the rest of its programs' complaints."""
        return "".join(process.stderr for process in self.processes)

    def start_all_cpus(self) -> None:
        pass

    def check_kernel(self) -> None:
        """Raise if a sanitizer has found anything."""
        reports = "".join(path.read_text(errors="replace") for path in self._reports.iterdir())
        # A forked child's leak check remarks on the threads that stayed with its parent.
        if re.sub(r"==\d+==Running thread \d+ was not suspended.*\n", "", reports):
            raise HarnessError(f"a sanitizer reported:\n{reports[:20000]}")


class _Node(_UnderEngine, Node):
    native = True

    def __init__(self, box: Sandbox, like: Node, device: str) -> None:
        Node.__init__(self, box, like.netns, like.netdev, like.index)
        self.ipv4, self.ipv6, self.device = like.ipv4, like.ipv6, device
        self.counters_folder = box.make_folder(f"counters{like.index}")

    def lose_packets(self) -> None:
        """Lose only those of IPv4.

        This machine's kernel may have neither netem nor an action that drops. So packets are
        picked by their IP identification, and sent down a link that leads nowhere.
        """
        drain = f"drain{self.index}"
        self.ip(f"link add {drain} type veth peer {drain}end", f"link set {drain} up",
                f"link set {drain}end up")
        self.run(["tc", "-batch", "-"], input=(
            f"qdisc add dev {self.netdev} ingress\n"
            f"filter add dev {self.netdev} ingress protocol ip u32 match u16 1 0x7f at 4 "
            f"action mirred egress redirect dev {drain}\n").encode())

    def _listens(self, port: int) -> bool:
        """The engine keeps rdma_cm's ports as abstract names, to which a listener adds digits."""
        names = self.read("/proc/thread-self/net/unix")
        return bool(re.search(rf"@zwarp/\d+/{port}/\S+/3=", names)) or super()._listens(port)

    def counters(self) -> dict[str, int]:
        """Return what its own programs have counted, and those that were both ends."""
        total: Counter[str] = Counter()
        for folder in (self.counters_folder, self.guest.counters_folder):
            for line in host.output([host.REPO / COMMAND, "counters", folder]).splitlines():
                if line.startswith(f"link {self.device}/1 "):
                    total.update(network.parse_counters(line))
        return total


def connect(box: Sandbox, name: str) -> Pair:
    """Make "loopback", "namespaces" or "side_by_side". Only the second has two namespaces."""
    second = "zwarp0"
    if name == "loopback":
        pair = Pair(Node(box, "", "lo", 0), Node(box, "", "lo", 1))
        box.run(["ip", "link", "set", "lo", "up"])
        for node in pair:
            node.ipv4, node.ipv6 = "127.0.0.1", "::1"
    elif name == "namespaces":
        pair = network.namespaces(box)
    else:
        pair, second = network.side_by_side(box), "zwarp1"
        box.settings["ZWARP_NETDEV"] = "veth0,veth1"
    return Pair(_Node(box, pair.server, "zwarp0"), _Node(box, pair.client, second))
