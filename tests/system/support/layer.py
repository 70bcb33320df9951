# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the tests of the sockets layer share.

A connection that is over within milliseconds is never upgraded. So the tests hold a program up, by
its input or output, until the log shows what has become of its connection.
"""

import random
import time

from harness.guest import sandbox

TIMEOUT = 300
PAYLOAD = random.Random(8).randbytes(2_000_003)
UPGRADED = "is upgraded to iWARP on zwarp"


class Layer:
    """Starts programs with the layer, and reads their log."""

    def __init__(self, pair, port):
        self.guest = pair.server.guest
        self.path = f"/run/sockets-{port}.log"
        self.guest.write(self.path, "")
        # connect() may draw the port of an earlier test's connection, and would then stay on TCP.
        if not pair.native:
            pair.client.run(["ss", "--tcp", "--kill", "state", "time-wait"])

    def command(self, *words, **settings):
        variables = [f"ZWARP_SOCKETS_{name.upper()}={value}"
                     for name, value in {"log": self.path, **settings}.items()]
        return ["env", *variables, sandbox.COMMAND, "run", "--sockets", "--", *words]

    def log(self):
        return self.guest.read(self.path)

    def upgraded(self):
        """Return how many ends of connections have been."""
        return self.log().count(UPGRADED)

    def expect(self, words, times):
        deadline = time.monotonic() + TIMEOUT
        while self.log().count(words) < times:
            assert time.monotonic() < deadline and "is reset" not in self.log(), self.log()
            time.sleep(0.05)


class Trial:
    """A server and its clients, with a folder. Only those in the given roles have the layer."""

    def __init__(self, pair, port, roles):
        self.pair, self.port, self.guest = pair, port, pair.server.guest
        self.layer = Layer(pair, port)
        self.prefixes = dict.fromkeys(roles, self.layer.command())
        self.folder = f"/run/sockets-{port}"
        self.guest.run(["mkdir", self.folder])
        self.source = self.file("source", PAYLOAD)

    def file(self, name, content):
        self.guest.write(f"{self.folder}/{name}", content)
        return f"{self.folder}/{name}"

    def content(self, name):
        return self.guest.channel.call("read", f"{self.folder}/{name}")

    def start(self, role, *words, **options):
        return getattr(self.pair, role).spawn([*self.prefixes.get(role, []), *words], **options)

    def serve(self, *words):
        server = self.start("server", *words)
        self.pair.server.wait_for_listener(self.port, server, TIMEOUT)
        return server


def feed(clients):
    for client in clients:
        client.send(PAYLOAD)
        client.close_input()
    for client in clients:
        client.wait(TIMEOUT)


def copy_with_socat(trial, verdict=UPGRADED, ends=2):
    """Send the payload once that many ends have logged the verdict, and compare it."""
    server = trial.serve("socat", "-u", f"TCP-LISTEN:{trial.port}", f"CREATE:{trial.folder}/copy")
    client = trial.start("client", "socat", "-u", "-",
                         f"TCP:{trial.pair.server.ipv4}:{trial.port}", stdin="pipe")
    trial.layer.expect(verdict, ends)
    feed([client])
    server.wait(TIMEOUT)
    assert trial.content("copy") == PAYLOAD
