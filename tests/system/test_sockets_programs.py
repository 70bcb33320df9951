# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Unmodified programs over the sockets layer, with it at both ends and at either one.

A connection that is over within milliseconds is never upgraded. So most tests hold their program
up, by its input or output, until the log shows the upgrade.
"""

import json
import random
import sys
from contextlib import contextmanager

import pytest

import stock
from harness import packages
from layer import TIMEOUT, Layer

pytestmark = [stock.mainly_newest_kernel, pytest.mark.user_level("namespaces")]

PAYLOAD = random.Random(8).randbytes(2_000_003)


class Trial:
    def __init__(self, pair, port, with_layer):
        self.pair, self.port, self.with_layer = pair, port, with_layer
        self.layer = Layer(pair.server.guest, port)
        self.upgrades = len(with_layer) == 2
        self.guest = pair.server.guest
        self.folder = f"/run/sockets-{port}"
        self.guest.run(["mkdir", self.folder])
        self.source = self.file("source", PAYLOAD)

    def file(self, name, content):
        self.guest.write(f"{self.folder}/{name}", content)
        return f"{self.folder}/{name}"

    def content(self, name):
        return self.guest.channel.call("read", f"{self.folder}/{name}")

    def start(self, role, *words, **options):
        command = self.layer.command(*words) if role in self.with_layer else ["env", *words]
        return getattr(self.pair, role).spawn(command, **options)

    def serve(self, *words):
        server = self.start("server", *words)
        self.pair.server.wait_for_listener(self.port, server, TIMEOUT)
        return server

    def await_upgrades(self, connections):
        if self.upgrades:
            self.layer.await_upgrades(2 * connections)

    @contextmanager
    def carrying(self, node, least):
        """This many bytes must reach the node over iWARP, or none if an end is plain."""
        with stock.placing([node], least if self.upgrades else 0):
            yield
        assert self.upgrades or (self.layer.upgraded(), stock.placed(self.pair)) == (0, 0)


@pytest.fixture(params=[("server", "client"), ("client",), ("server",)],
                ids=["both", "plain_server", "plain_client"])
def trial(request, pair, port):
    return Trial(pair, port, request.param)


@pytest.fixture(scope="session")
def servers():
    return packages.servers() / "usr"


@pytest.mark.parametrize("direction", ["forward", stock.long("reverse")])
def test_iperf3(trial, servers, direction):
    iperf3 = [servers / "bin/iperf3", "-p", trial.port]
    files = [["-F", f"{trial.folder}/copy"], ["-F", trial.source]]
    reverse = direction == "reverse"
    with trial.carrying(trial.pair[reverse], len(PAYLOAD) // 10):
        server = trial.serve(*iperf3, "-s", "-1", *files[reverse])
        client = trial.start("client", *iperf3, "-c", trial.pair.server.ipv4, "-J", "-l", 20000,
                             "-b", "8M", *files[not reverse], *(["-R", "-t", 2] * reverse))
        totals = json.loads(client.wait(TIMEOUT).stdout)["end"]
        server.wait(TIMEOUT)

    # It does not wait for the bytes that are under way at the end.
    received = totals["sum_received"]["bytes"]
    assert len(PAYLOAD) // 4 < received <= totals["sum_sent"]["bytes"]
    received = min(received, len(PAYLOAD))
    assert trial.content("copy")[:received] == PAYLOAD[:received]


def feed(clients):
    for client in clients:
        client.send(PAYLOAD)
        client.close_input()
    for client in clients:
        client.wait(TIMEOUT)


def test_socat(trial):
    server = trial.serve("socat", "-u", f"TCP-LISTEN:{trial.port}", f"CREATE:{trial.folder}/copy")
    client = trial.start("client", "socat", "-u", "-",
                         f"TCP:{trial.pair.server.ipv4}:{trial.port}", stdin="pipe")
    trial.await_upgrades(1)
    with trial.carrying(trial.pair.server, len(PAYLOAD)):
        feed([client])
        server.wait(TIMEOUT)
    assert trial.content("copy") == PAYLOAD


def test_socat_that_forks(trial):
    socat = ["socat", "-b", 65536, "-t", TIMEOUT]
    trial.serve(*socat, f"TCP6-LISTEN:{trial.port},fork", "EXEC:cat")
    addresses = [trial.pair.server.ipv4, f"[{trial.pair.server.ipv6}]"]
    clients = [trial.start("client", *socat, f"-!!CREATE:{trial.folder}/echo{number}",
                           f"TCP:{address}:{trial.port}", stdin="pipe")
               for number, address in enumerate(addresses)]
    trial.await_upgrades(2)
    with trial.carrying(trial.pair.client, 2 * len(PAYLOAD)):
        feed(clients)
    assert trial.content("echo0") == trial.content("echo1") == PAYLOAD


def fetch(trial):
    """curl stops at its first output, a pipe, and fetches the file on the same connection."""
    site, gate = f"http://{trial.pair.server.ipv4}:{trial.port}", f"{trial.folder}/gate"
    trial.file("small", "hello")
    trial.guest.run(["mkfifo", gate])
    client = trial.start("client", "curl", "-sSf", "-o", gate, f"{site}/small",
                         "-o", f"{trial.folder}/copy", f"{site}/source")
    trial.await_upgrades(1)
    with trial.carrying(trial.pair.client, len(PAYLOAD)):
        assert trial.guest.run(["cat", gate], timeout=TIMEOUT).stdout == "hello"
        client.wait(TIMEOUT)
    assert trial.content("copy") == PAYLOAD


def test_curl_and_nginx(trial, servers):
    # A sandbox has only one user, and may not change its groups. So it can have no workers.
    workers = "off" if hasattr(trial.guest, "engine") else "on"
    paths = "".join(f"{kind}_temp_path .;"
                    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    trial.file("nginx.conf", f"""
        daemon off; master_process {workers}; user root; pid pid; events {{}}
        http {{ {paths} access_log off; sendfile on; keepalive_timeout {TIMEOUT};
                server {{ listen {trial.port}; root .; }} }}""")
    server = trial.serve(servers / "sbin/nginx", "-e", "stderr", "-p", trial.folder,
                         "-c", "nginx.conf")
    fetch(trial)
    assert server.stderr == ""


def test_curl_and_pythons_server(trial):
    trial.serve(sys.executable, "-S", "-m", "http.server", "--protocol", "HTTP/1.1",
                "-b", trial.pair.server.ipv4, "-d", trial.folder, trial.port)
    fetch(trial)


def test_redis(trial, servers):
    place = ["-h", trial.pair.server.ipv4, "-p", trial.port]
    value, count, clients = PAYLOAD[:500].hex(), 600, 4

    def ask(*words):
        return trial.start("client", servers / "bin/redis-cli", *place, *words).wait(TIMEOUT).stdout

    trial.serve(servers / "bin/redis-server", "--port", trial.port, "--save", "",
                "--protected-mode", "no")
    benchmark = [servers / "bin/redis-benchmark", *place, "-q", "-c", clients, "-n", count]
    with trial.carrying(trial.pair.server, (count - clients) * len(value)):
        assert ask("client", "pause", 1000 * TIMEOUT, "write") == "OK\n"
        before = trial.layer.upgraded() // 2
        pushing = trial.start("client", *benchmark, "rpush", "list", value)
        trial.await_upgrades(before + clients)
        assert ask("client", "unpause") == "OK\n"
        pushing.wait(TIMEOUT).expect("requests per second")
    assert ask("lrange", "list", 0, -1).split() == [value] * count


@pytest.mark.parametrize("way", ["stream", "message", "write", "read"])
def test_the_example(pair, port, way):
    """It is linked with the layer, and needs no `zwarp run --sockets`."""
    trial, copy = Trial(pair, port, ()), ["build/sockets/example/copy", way]
    place = [pair.server.ipv4, port]
    with stock.placing([pair.server], len(PAYLOAD)):
        _, sender = pair.converse([*copy, "receive", *place, f"{trial.folder}/copy"],
                                  [*copy, "send", *place, trial.source], port)
    assert sender.stdout == f"{len(PAYLOAD)} bytes sent over iWARP\n"
    assert trial.content("copy") == PAYLOAD
