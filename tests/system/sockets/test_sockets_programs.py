# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Unmodified programs over the sockets layer, with it at both ends and at either one."""

import json
import sys
from contextlib import contextmanager

import pytest

from harness.fetch import packages
from support import stock
from support.layer import PAYLOAD, TIMEOUT, UPGRADED, Trial, copy_with_socat, feed

# test_sockets.py makes all of the layer's calls on each kernel.
pytestmark = [pytest.mark.user_level("namespaces"), pytest.mark.not_on_6_1]


def with_each_peer(for_both=stock.long_in_guests, for_plain=stock.long_in_guests):
    return pytest.mark.parametrize("trial", [
        pytest.param(("server", "client"), id="both", marks=for_both),
        pytest.param(("client",), id="plain_server", marks=for_plain),
        pytest.param(("server",), id="plain_client", marks=for_plain)], indirect=True)


@pytest.fixture
def trial(request, pair, port):
    return Trial(pair, port, request.param)


def upgrades(trial):
    return len(trial.prefixes) == 2


def await_upgrades(trial, connections):
    trial.layer.expect(UPGRADED, 2 * connections * upgrades(trial))


@contextmanager
def carrying(trial, node, least):
    """This many bytes must reach the node over iWARP, or none if an end is plain."""
    with stock.placing([node], least * upgrades(trial)):
        yield
    assert upgrades(trial) or (trial.layer.upgraded(), stock.placed(trial.pair)) == (0, 0)


@pytest.fixture(scope="session")
def servers():
    return packages.servers() / "usr"


@with_each_peer(for_plain=pytest.mark.long)
@pytest.mark.parametrize("direction", ["forward", stock.long("reverse")])
def test_iperf3(trial, servers, direction):
    iperf3 = [servers / "bin/iperf3", "-p", trial.port]
    files = [["-F", f"{trial.folder}/copy"], ["-F", trial.source]]
    reverse = direction == "reverse"
    with carrying(trial, trial.pair[reverse], len(PAYLOAD) // 10):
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


@with_each_peer()
def test_socat(trial):
    with carrying(trial, trial.pair.server, len(PAYLOAD)):
        copy_with_socat(trial, ends=2 * upgrades(trial))


@with_each_peer(for_both=())
def test_socat_that_forks(trial):
    socat = ["socat", "-b", 65536, "-t", TIMEOUT]
    trial.serve(*socat, f"TCP6-LISTEN:{trial.port},fork", "EXEC:cat")
    addresses = [trial.pair.server.ipv4, f"[{trial.pair.server.ipv6}]"]
    clients = [trial.start("client", *socat, f"-!!CREATE:{trial.folder}/echo{number}",
                           f"TCP:{address}:{trial.port}", stdin="pipe")
               for number, address in enumerate(addresses)]
    await_upgrades(trial, 2)
    with carrying(trial, trial.pair.client, 2 * len(PAYLOAD)):
        feed(clients)
    assert trial.content("echo0") == trial.content("echo1") == PAYLOAD


def fetch(trial):
    """curl stops at its first output, a pipe, and fetches the file on the same connection."""
    site, gate = f"http://{trial.pair.server.ipv4}:{trial.port}", f"{trial.folder}/gate"
    trial.file("small", "hello")
    trial.guest.run(["mkfifo", gate])
    client = trial.start("client", "curl", "-sSf", "-o", gate, f"{site}/small",
                         "-o", f"{trial.folder}/copy", f"{site}/source")
    await_upgrades(trial, 1)
    with carrying(trial, trial.pair.client, len(PAYLOAD)):
        assert trial.guest.run(["cat", gate], timeout=TIMEOUT).stdout == "hello"
        client.wait(TIMEOUT)
    assert trial.content("copy") == PAYLOAD


@with_each_peer()
def test_curl_and_nginx(trial, servers):
    # A sandbox has only one user, and may not change its groups. So it can have no workers.
    workers = "off" if trial.pair.native else "on"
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


@with_each_peer()
def test_curl_and_pythons_server(trial):
    trial.serve("env", sys.executable, "-S", "-m", "http.server", "--protocol", "HTTP/1.1",
                "-b", trial.pair.server.ipv4, "-d", trial.folder, trial.port)
    fetch(trial)


@with_each_peer()
def test_redis(trial, servers):
    place = ["-h", trial.pair.server.ipv4, "-p", trial.port]
    value, count, clients = PAYLOAD[:500].hex(), 600, 4

    def ask(*words):
        return trial.start("client", servers / "bin/redis-cli", *place, *words).wait(TIMEOUT).stdout

    trial.serve(servers / "bin/redis-server", "--port", trial.port, "--save", "",
                "--protected-mode", "no")
    benchmark = [servers / "bin/redis-benchmark", *place, "-q", "-c", clients, "-n", count]
    with carrying(trial, trial.pair.server, (count - clients) * len(value)):
        assert ask("client", "pause", 1000 * TIMEOUT, "write") == "OK\n"
        before = trial.layer.upgraded() // 2
        pushing = trial.start("client", *benchmark, "rpush", "list", value)
        await_upgrades(trial, before + clients)
        assert ask("client", "unpause") == "OK\n"
        pushing.wait(TIMEOUT).expect("requests per second")
    assert ask("lrange", "list", 0, -1).split() == [value] * count


@stock.long_in_guests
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


@pytest.mark.kernels()
def test_the_example_without_an_upgrade(pair, port):
    trial, copy = Trial(pair, port, ()), ["build/sockets/example/copy", "read"]
    _, sender = pair.converse([*copy, "receive", pair.server.ipv6, port, f"{trial.folder}/copy"],
                              [*copy, "send", pair.server.ipv6, port, trial.source], port,
                              env={"ZWARP_SOCKETS_PEERS": "none"})
    assert sender.stdout == f"{len(PAYLOAD)} bytes sent over TCP\n"
    assert trial.content("copy") == PAYLOAD
