# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""rdma_cm on a busy host, and calls that a program gives up."""

import sys

import pytest

from harness.guest import drivers
from support import stock, verbs

TCP_SERVICE = """
import signal, socket, sys
service = socket.create_server(("", int(sys.argv[1])))
print("ready", flush=True)
signal.pause()
"""


def start_tcp_service(node, port):
    node.spawn([sys.executable, "-I", "-S", "-c", TCP_SERVICE, port]).expect("^ready$", 60)


def test_a_clash_costs_one_listener_and_not_the_device(bare_pair, guest, port):
    server, client = bare_pair
    drivers.attach(client, "zwarp")
    start_tcp_service(server, port)
    server.spawn(["rping", "-s", "-a", "0.0.0.0", "-p", port])
    guest.until("listener", lambda: "LISTEN" in server.run("rdma resource show cm_id").stdout)

    with verbs.expect_in_log(guest, f"the listener at 0.0.0.0:{port} gets no calls"):
        drivers.attach(server, "zwarp")
    stock.rping(bare_pair, port + 1, server.ipv4, count=1)


@verbs.both_engines
def test_a_program_hears_that_its_port_is_taken(pair, port):
    if pair.native:
        pair.server.guest.set_parameter("transport", "iwarp")
    start_tcp_service(pair.server, port)
    for address in ("0.0.0.0", pair.server.ipv4):
        # Not rping, which then frees its event channel under a thread that has yet to read it.
        refused = pair.server.run(["ucmatose", "-b", address, "-p", port], check=False)
        assert "Address already in use" in refused.stderr


@pytest.mark.every_kernel
@verbs.both_engines
@pytest.mark.roce
def test_busy_host(pair):
    # With so few ports, one in three that rdma_cm picks is a TCP connection's.
    for node in pair:
        node.sysctl("net.ipv4.ip_local_port_range", "40000 41499")
    verbs.run_cases(pair, "busy-host/")


@verbs.both_engines
@pytest.mark.roce
def test_giving_up_a_call(pair):
    # ib_cm lets a program reject its own call, and then holds the id for a minute, as on rxe.
    rejecting = [] if pair.server.has_roce_link else ["cancel/after-rejecting"]
    verbs.run_cases(pair, "cancel/destroy", "cancel/disconnect", "cancel/while", *rejecting)
