# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Peers whose ports iwpmd maps, as it does for Chelsio's, Intel's and Marvell's adapters."""

import signal
import sys

import pytest

from harness.guest import drivers
from support import stock
from support.doctor import Host
from support.user_level import with_user_level

STAND_IN = [sys.executable, "-I", "-S", "tests/system/support/port_mapper.py"]

both_engines = pytest.mark.user_level("namespaces")
either_engine = pytest.mark.parametrize("engine", ["module", "user_level"])


def rping(pair, address, listening, called):
    common = ["rping", "-V", "-v", "-C", 1, "-a", address]
    _, client = pair.converse([*common, "-s", "-p", listening], [*common, "-c", "-p", called],
                              listening)
    assert "ping data: rdma-ping-0" in client.stdout


def udp_datagrams(node, name):
    names, values = (line.split() for line in node.read("/proc/thread-self/net/snmp").splitlines()
                     if line.startswith("Udp:"))
    return int(values[names.index(name)])


@both_engines
@pytest.mark.parametrize("family, service", [
    ("ipv6", "talkative"), pytest.param("ipv4", "absent", marks=stock.long_in_guests),
    pytest.param("ipv4", "silent", marks=stock.long_in_guests)])
def test_a_mapped_listener_is_reached(pair, port, family, service):
    address = getattr(pair.server, family)
    mapper = pair.server.spawn([*STAND_IN, "serve", address, port, port + 1, service])
    mapper.expect("^ready$", 60)
    rping(pair, address, port + 1, port)
    mapper.expect(f"^acknowledged {port + 1}$", 60)


@both_engines
def test_queries_are_answered_only_while_something_listens(pair, port):
    server, client = pair

    def ask(address):
        return client.run([*STAND_IN, "ask", address, port]).stdout.strip()

    def listen(address, number):
        listener = server.spawn(["rping", "-s", "-a", address, "-p", number])
        server.wait_for_listener(number, listener)
        return listener

    def stop(listener):
        listener.kill()
        listener.wait(check=False)

    first, second = listen("::", port), listen(server.ipv4, port + 1)
    assert ask(server.ipv6) == str(port)
    stop(first)
    assert ask(server.ipv4) == str(port)
    stop(second)
    assert ask(server.ipv4) == "no mapper"


def start_tcp_service(node, port):
    """It is no program of `zwarp run`, and says whether it was called."""
    service = node.spawn([sys.executable, "-I", "-S", "-u", "-c", f"""import socket
service = socket.create_server(("", {port}))
print("ready")
service.accept()
print("called")"""])
    service.expect("^ready$", 60)
    return service


@pytest.mark.kernels()
@both_engines
@pytest.mark.parametrize("look", ["roce", "iwarp"])
def test_a_listener_beside_a_tcp_service_is_found(pair, port, look):
    """The mapper that answers is another process's, half of the time."""
    server, client = pair
    server.wait_for_listener(port + 1, server.spawn(
        ["rping", "-s", "-a", server.ipv4, "-p", port + 1]))
    service = start_tcp_service(server, port)
    common = ["rping", "-V", "-v", "-C", 1, "-a", server.ipv4, "-p", port]
    server.spawn([*common, "-s", "-P"])
    server.guest.until("mapping", lambda: client.run(
        [*STAND_IN, "ask", server.ipv4, port]).stdout.strip() != str(port))
    for _ in range(6):
        client.run([*common, "-c"], env={"ZWARP_TRANSPORT": look}).expect("ping data: rdma-ping-0")
    assert ("called" in service.stdout) == (look == "iwarp")


@pytest.mark.kernels()
@both_engines
@pytest.mark.long
def test_a_stopped_process_does_not_hide_another_ones_listener(pair, port):
    server, client = pair
    common = ["rping", "-V", "-C", 1, "-a", server.ipv4, "-p"]
    stopped = server.spawn([*common, port + 1, "-s"])
    server.wait_for_listener(port + 1, stopped)
    start_tcp_service(server, port)
    server.spawn([*common, port, "-s", "-P"])
    server.guest.until("mapping", lambda: client.run(
        [*STAND_IN, "ask", server.ipv4, port]).stdout.strip() != str(port))
    stopped.kill(signal.SIGSTOP)
    for _ in range(10):
        client.run([*common, port, "-c"], timeout=20)


@pytest.mark.kernels()
@both_engines
def test_a_listener_is_reached_through_a_firewall_that_admits_only_its_port(pair, port):
    Host(pair.server).filter("udp dport 3935 drop", f"tcp dport != {port} drop")
    rping(pair, pair.server.ipv4, port, port)


# iw_cm uses a host's iwpmd for every device, so zwarp needs a guest of its own.
@stock.long_in_a_guest
@pytest.mark.networks("two_guests")
@stock.uses_siw
@either_engine
def test_calling_a_host_with_iwpmd(pair, port, engine):
    server = pair.server
    drivers.attach(server, "siw")
    pid = stock.start_iwpmd(server).stdout.strip()
    # siw keeps the port that it is given, so the mapping is made for it.
    server.run([*STAND_IN, "map", server.ipv4, port, port + 1, pid])
    rping(pair if engine == "module" else with_user_level(pair, "client")[0], server.ipv4,
          port + 1, port)


@stock.long_in_a_guest
@pytest.mark.networks("two_guests")
@stock.uses_siw
@either_engine
def test_a_call_from_a_host_with_iwpmd(pair, port, engine):
    server, client = pair
    drivers.attach(client, "siw")
    stock.start_iwpmd(client)
    before = udp_datagrams(client, "InDatagrams")
    rping(pair if engine == "module" else with_user_level(pair, "server")[0], server.ipv4,
          port, port)
    assert udp_datagrams(client, "InDatagrams") > before, "iwpmd got no answer"
    assert "Timeout 10 sec" not in client.run(["dmesg"]).stdout
