# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the tests of zwarp doctor share: a user who asks it, and does as it says."""

import json
import re
import shlex
import sys
from pathlib import Path

from harness import host
from harness.fetch import packages
from harness.guest import sandbox
from harness.guest.guest import Shell
from harness.guest.process import CommandFailed

_PINGS = 3
_FIREWALLS = {"nft": ("nftables", ["nft"]), "iptables": ("iptables", ["iptables", "ip6tables"])}
_THEIR_LIBRARIES = r"lib(nft|xtables|ip.tc|mnl|jansson|edit|netfilter|nfn).*"


def parse(line):
    """Return a report's findings, after checking its form against the manual."""
    manual = (host.REPO / "Documentation/doctor.md").read_text()
    report = json.loads(line)
    assert "\ufffd" not in line, "not UTF-8"
    for finding in report["findings"]:
        assert set(finding) == {"id", "state", "message", "fix", "note"}
        assert f"`{finding['id']}`" in manual
    assert report["ok"] == all(finding["state"] != "fault" for finding in report["findings"])
    return report["findings"]


def with_state(findings, state):
    return [finding for finding in findings if finding["state"] == state]


def ids(findings):
    return [finding["id"] for finding in findings]


class User:
    """Somebody with a shell on a node. What `settings` does to that shell stays done.

    With a name, each command is a new login, which takes up groups and limits.
    """

    def __init__(self, node, command="zwarp", uid=host.NOBODY, name="", **options):
        self.node, self.command, self.name = node, str(command), name
        self.options = {"user": None if name else uid, **options}
        self.settings = []
        self.variables = {}  # for advice that needs one
        self.peer = None  # the User on the other host

    def spawn(self, line, settings=None):
        line = line if isinstance(line, str) else "exec " + shlex.join(map(str, line))
        argv = ["sh", "-ec", "\n".join([*(self.settings if settings is None else settings), line])]
        login = ["runuser", "-u", self.name, "--"] if self.name else []
        return self.node.spawn([*login, *argv], **{"cwd": Path("/"), **self.options})

    def run(self, line, check=True):
        return self.spawn(line).wait(300, check)

    def as_root(self, line):
        return self.node.run(line, env=self.variables, timeout=900, cwd=Path("/"))

    def consult(self, *words):
        done = self.run([self.command, "doctor", "--json", *words], check=False)
        assert done.status in (0, 1) and done.stderr == "", done
        findings = parse(done.stdout)
        assert done.status == bool(with_state(findings, "fault"))
        return findings

    def complaint(self, id, *words, state="fault"):
        """Return the finding, which must be the only one of its state."""
        findings = self.consult(*words)
        assert ids(with_state(findings, state)) == [id], findings
        return with_state(findings, state)[0]

    def obey(self, finding):
        assert finding["fix"], finding
        for step in finding["fix"]:
            who = self.peer if step["host"] == "peer" else self
            assert set(step["needs"]) <= set(who.variables)
            if step["root"]:
                who.as_root(step["command"])
            elif step["command"].split()[0] in ("export", "unset", "ulimit"):
                who.settings.append(step["command"])
            else:
                who.run(step["command"])

    def is_well(self, *words):
        findings = self.consult(*words)
        assert with_state(findings, "fault") == []
        return findings

    def can_ping(self, server, port, rping="rping"):
        """Return whether data goes by Read and Write between this user and a server node."""
        common = ["-V", "-v", "-C", _PINGS, "-S", 60000, "-p", port, "-a", server.ipv4]
        # What mends libibverbs for this user has to mend it for the server too.
        exports = [line for line in self.settings if line.startswith("export")]
        root = User(server, **{**self.options, "user": None})
        listener = root.spawn([rping, "-s", *common], exports)
        try:
            server.wait_for_listener(port, listener)
            client = self.run([rping, "-c", *common], check=False)
        except CommandFailed:
            return False
        finally:
            listener.kill()
            listener.wait(check=False)
        returned = re.findall(r"ping data: (rdma-ping-(\d+): .*)", client.stdout)
        return "mismatch" not in client.output and [
            (len(text), int(number)) for text, number in returned] == [
            (59999, number) for number in range(_PINGS)]


def unpacked(name, follow=""):
    """Return a folder with a package in it, within the checkout, which a sandbox sees too."""
    return host.cached(host.BUILD / "packages" / name,
                       lambda root: packages.unpack(name, root, follow)).relative_to(host.REPO)


class Host(User):
    """A user without privilege, on a node of a sandbox or a guest. Root has a firewall."""

    def __init__(self, node):
        self.is_native = isinstance(node.guest, sandbox.Sandbox)
        self.top = node.guest.start_folder
        self.tools = node.guest.shared / f"tools{node.index}"
        self.tools.mkdir(exist_ok=True)
        self.path = {"PATH": f"{self.tools}:{self.top}/build/bin:{host.SYSTEM_PATH}"}
        super().__init__(node, env=self.path, **({"uid": None} if self.is_native else {}))

    def as_root(self, line):
        return Shell(self.node.guest, self.node.netns).run(line, env=self.path, cwd=self.top)

    def install(self, firewall):
        package, programs = _FIREWALLS[firewall]
        root = self.top / unpacked(package, _THEIR_LIBRARIES)
        libraries = root / "usr/lib/x86_64-linux-gnu"
        for name in programs:
            program = "nft" if name == "nft" else f"xtables-nft-multi {name}"
            (self.tools / name).write_text(
                f'#!/bin/sh\nLD_LIBRARY_PATH="{libraries}" XTABLES_LIBDIR="{libraries}/xtables" '
                f'exec "{root}"/usr/sbin/{program} "$@"\n')
            (self.tools / name).chmod(0o755)

    def filter(self, *rules, hook="filter hook input"):
        """Two tables have the rules, since accepting in one does not overrule the other."""
        self.install("nft")
        for table in ("first", "second"):
            self.as_root(f"nft 'table inet {table} {{ chain gate {{ type {hook} priority 0; "
                         f"{'; '.join(rules)}; }}; }}'")

    def listen(self, *words):
        listener = self.spawn(["zwarp", "doctor", "--json", "--listen", *words])
        assert ids(parse(listener.expect(r"^.*\n")[0])) == ["listener"]
        return listener

    def python(self, script, *arguments):
        return self.node.spawn([sys.executable, "-u", "-c", script, *arguments])
