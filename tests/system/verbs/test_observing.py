# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What `rdma statistic`, `rdma resource` and the tracepoints show (Documentation/observing.md)."""

import copy
import json
import re
import sys

import pytest

from harness import build, host
from harness.bench import crowd
from harness.fetch import packages
from harness.guest import drivers
from harness.host import NOBODY
from support import cuts, storage, verbs
from support.user_qp import UserQp
from wire.peer import agent

TRACING = "/sys/kernel/tracing"
DUMP = ["rdma", "-dd", "resource", "show", "qp"]
PARAMETERS = {"crc": 1, "markers": 0, "early_placement": 0, "strict": 0, "rfc7306": 0}
TERMS = {"crc": 1, "markers_in": 0, "markers_out": 0, "early_placement": 0, "extensions": 3,
         "rfc7306": 0, "frame_size": 61464, "ird": 8, "ord": 8}
# The MTU, less the headers of IPv4 and of TCP with timestamps.
SEGMENT = 1500 - 20 - 32
OWN_QKEY = 0x80000000

# The debug kernel has no tracing.
traced = pytest.mark.uninstrumented


def listed(guest):
    """Return every QP, as a user without rights sees it."""
    rows = json.loads(guest.run([*DUMP, "-j"], user=NOBODY, cwd="/").stdout)
    return [{name.removeprefix("drv_"): value for name, value in row.items()} for row in rows]


def shown(pair, *wanted, seconds=20):
    """Wait until the server's and the client's only QPs have these values, and return them."""
    guest = pair.server.guest
    seen = []

    def matches():
        qps = listed(guest)
        seen[:] = [qp for node in pair for qp in qps if qp["ifname"] == node.device]
        return len(seen) == len(wanted) and all(
            values.items() <= qp.items() for values, qp in zip(wanted, seen))

    try:
        guest.until("match", matches, seconds)
    finally:
        print(seen)
    return seen


def between(local, local_port, peer, peer_port):
    return {"local_addr": local, "local_port": local_port, "peer_addr": peer,
            "peer_port": peer_port}


def tcp_ports(node):
    """Return the two ports of each connection, as TCP itself has them."""
    return [tuple(int(end.rpartition(":")[2], 16) for end in row[1:3])
            for row in node.tcp_sockets() if row[3] == "01"]


def counts(pair, name):
    return [node.counter(name) for node in pair]


@pytest.fixture
def ends(pair, port):
    """A program on the server and one on the client."""
    return [UserQp(node, port) for node in pair]


def connect(ends, address, port):
    server, client = ends
    client.call("connect", address, port, b"")
    server.request()
    server.call("accept", b"")
    for end in ends:
        end.expect_event("ESTABLISHED")


def forget(ends):
    for end in ends:
        end.call("reset")


def send(sender, receiver, data=b"hello"):
    source, sink = sender.region(data), receiver.region(bytes(len(data)))
    receiver.receive(sink)
    sender.post(agent.WR_SEND, source)
    sender.expect_completion("send", source)
    receiver.expect_completion("receive", sink)
    assert receiver.load(sink) == data
    return source, sink


class Trace:
    def __init__(self, guest):
        self._guest = guest
        guest.write(f"{TRACING}/trace", "\n")
        # Programs' names would cost a tracepoint in the scheduler, which QEMU patches badly.
        guest.override(f"{TRACING}/options/record-cmd", 0)
        guest.undo.callback(self.switch, 0)

    def switch(self, on):
        self._guest.write(f"{TRACING}/events/zwarp/enable", on)

    def lines(self):
        return re.findall(r"(?m) zwarp_(\w+): qpn=(\d+) (.*)$",
                          self._guest.read(f"{TRACING}/trace"))

    def of(self, qp, *names):
        return [f"{name} {rest}" for name, number, rest in self.lines()
                if int(number) == qp["lqpn"] and (not names or name in names)]


@pytest.fixture
def trace(pair, guest):
    return Trace(guest)


def test_options_follow_the_parameters(pair, guest, ends, port):
    server, client = pair
    small = {"frame_size": SEGMENT}
    marked = {"markers_in": 1, "markers_out": 1, **small}
    cases = [({}, {}), ({"crc": 0, "markers": 1}, {"crc": 0, **marked}),
             ({"early_placement": 1}, {"early_placement": 1, **marked}),
             ({"strict": 1, "rfc7306": 1}, {"extensions": 0, "rfc7306": 1, **small})]

    for parameters, terms in cases:
        forget(ends)
        drivers.set_parameters(guest, **{**PARAMETERS, **parameters})
        connect(ends, server.ipv4, port)
        send(*ends)
        [(own, _)] = tcp_ports(client)
        both = {"via": "rdma_cm", "last_error": "none", **TERMS, **terms}
        wanted = [{"role": "responder", **between(server.ipv4, port, client.ipv4, own), **both},
                  {"role": "initiator", **between(client.ipv4, own, server.ipv4, port), **both}]
        shown(pair, *({"connection": "established", **each} for each in wanted))

    source, sink = ends[1].region(b"early"), ends[0].region(bytes(5))
    ends[1].post(agent.WR_SEND, source)
    guest.until("late receive", lambda: server.counter("late_receives"))
    ends[0].receive(sink)
    ends[0].expect_completion("receive", sink)
    assert counts(pair, "late_receives") == [1, 0]

    ends[1].call("disconnect")
    shown(pair, {"connection": "closed_by_peer", **wanted[0]},
          {"connection": "closed_here", **wanted[1]})
    assert counts(pair, "connections") == [len(cases)] * 2
    for name in ("connect_failures", "peer_resets", "refusals"):
        assert counts(pair, name) == [0, 0]


@traced
def test_a_fault_is_traced_and_remembered(pair, guest, ends, port, trace):
    server, client = ends
    connect(ends, pair.server.ipv4, port)
    send(client, server)
    assert not trace.lines()
    forget(ends)

    trace.switch(1)
    connect(ends, pair.server.ipv4, port)
    source, sink = send(client, server, b"s" * 100)
    far, near = server.region(b"f" * 300), client.region(b"n" * 300)
    client.post(agent.WR_READ, near, far.address, far.key)
    client.expect_completion("send", near)
    client.post(agent.WR_WRITE, source, far.address + 7, far.key)
    client.expect_completion("send", source)
    client.post(agent.WR_READ, near, far.address + 1, far.key)
    client.expect_completion("send", near, agent.REM_ACCESS_ERR)

    fault = "Terminate 0/1/0x01: outside the region, or its memory is not mapped"
    called, caller = shown(pair, *({"connection": "failed", "last_error": f"{verb} {fault}",
                                    **TERMS} for verb in ("sent", "received")))
    here, there = f"{pair.client.ipv4}:{caller['local_port']}", f"{pair.server.ipv4}:{port}"
    established = "established crc=1 markers_in=0 markers_out=0 extensions=3 ird=8 ord=8"
    terminate = "layer=0 type=1 code=0x01 cause=outside the region, or its memory is not mapped"

    def request(region, op, length, address):
        return (f"request wr_id={region.number:#x} op={op} length={length} "
                f"remote_addr={address:#x} work_flags=signaled")

    def completion(region, op, length, result="status=0 result=success"):
        return f"completion wr_id={region.number:#x} op={op} length={length} {result}"

    assert trace.of(caller) == [
        f"startup device={pair.client.device} via=rdma_cm role=initiator local={here} peer={there}",
        established,
        request(source, "send", 100, 0), completion(source, "send", 100),
        request(near, "read", 300, far.address), completion(near, "read", 300),
        request(source, "write", 100, far.address + 7), completion(source, "write", 100),
        request(near, "read", 300, far.address + 1),
        f"terminate sent=0 {terminate}", f"closed cause=received {fault}",
        completion(near, "read", 0, "status=10 result=remote access error")]
    assert trace.of(called) == [
        f"startup device={pair.server.device} via=rdma_cm role=responder local={there} peer={here}",
        established, completion(sink, "receive", 100),
        f"terminate sent=1 {terminate}", f"closed cause=sent {fault}"]
    assert counts(pair, "terminates_sent") == counts(pair, "terminates_received")[::-1] == [1, 0]

    text = guest.run(DUMP).stdout
    assert f"last_error received {fault}" in text
    assert not re.search(rf"\b{far.key}\b|{far.key:x}|ffff[0-9a-f]{{12}}", text)

    manual = (host.REPO / "Documentation/observing.md").read_text()
    names = {*pair.server.counters(), *re.findall(r"drv_(\w+)", text),
             *(f"zwarp_{name}" for name, _, _ in trace.lines())}
    assert [name for name in names if f"`{name}`" not in manual] == []

    trace.switch(0)
    before = trace.lines()
    forget(ends)
    connect(ends, pair.server.ipv4, port)
    send(client, server)
    assert trace.lines() == before


def test_failed_connections(pair, guest, ends, port):
    server, client = ends

    def expect_failure(address, to, words):
        shown(pair, {"connection": "failed", "peer_addr": address, "peer_port": to,
                     "last_error": words})
        assert f"cannot connect to {address}:{to}: {words}" in guest.run(["dmesg"]).stdout

    client.call("connect", pair.server.ipv4, port + 1, b"")
    client.expect_event("REJECTED")
    expect_failure(pair.server.ipv4, port + 1, "refused: nothing listens on that port")

    client.call("connect", pair.server.ipv4, port, b"")
    server.request()
    server.call("reject", b"")
    client.expect_event("REJECTED")
    expect_failure(pair.server.ipv4, port, "rejected by the peer")
    assert counts(pair, "connect_failures") == [0, 2]
    assert counts(pair, "connections") == [0, 0]

    client.create_qp(agent.RC)
    with verbs.expect_in_log(guest, "QP number is out of range"):
        with pytest.raises(AssertionError, match="ibv_modify_qp: Invalid argument"):
            client.call("join", pair.server.ipv4, 0xffffff)
    assert counts(pair, "refusals") == [0, 1]
    shown(pair, {"connection": "none", "last_error": "none"})


_STRANGER = """
import socket, sys
listener = socket.create_server(("", int(sys.argv[1])))
while True:
    caller = listener.accept()[0]
    caller.recv(512)
    caller.sendall(sys.argv[2].encode())
    if not sys.argv[2]:
        caller.close()
"""


@pytest.mark.long
@pytest.mark.parametrize("answer, error", [
    ("", "the peer hung up during start-up"),
    ("HTTP/1.1 400 Bad Request", "the peer does not speak iWARP")])
def test_something_else_listens(pair, ends, port, answer, error):
    stranger = pair.server.spawn([sys.executable, "-c", _STRANGER, port + 1, answer])
    pair.server.wait_for_listener(port + 1, stranger)
    ends[1].call("connect", pair.server.ipv4, port + 1, b"")
    shown(pair, {"connection": "failed", "last_error": error})


@pytest.mark.long
def test_nobody_accepts(pair, ends, port):
    ends[1].call("connect", pair.server.ipv4, port, b"")
    shown(pair, {"connection": "connecting"})
    # The listener gives the request up after the same time, and either timer may be first.
    [qp] = shown(pair, {"connection": "failed"}, seconds=60)
    assert qp["last_error"] in ("timed out: no answer to the connection request",
                                "rejected by the peer")


@pytest.mark.long
def test_faults_of_this_end(pair, guest, ends, port):
    server, client = ends
    connect(ends, pair.server.ipv4, port)
    source = client.region(b"unregistered")
    client.call("borrow", source.address, source.key ^ 1)
    client.post(agent.WR_SEND, source)
    client.expect_completion("send", source, agent.LOC_PROT_ERR)
    fault = "Terminate 0/0/0x00: bad local request, receive or key"
    shown(pair, *({"connection": "failed", "last_error": f"{verb} {fault}"}
                  for verb in ("received", "sent")))

    forget(ends)
    client.call("join", "192.0.2.1", client.create_qp(agent.UD))
    client.post(agent.WR_SEND, client.region(b"no route"), key=OWN_QKEY)
    shown(pair, {"last_error": "a datagram could not be sent: -ENETUNREACH"})


@pytest.mark.long
def test_a_removed_device_closes_its_connections(pair, ends, port):
    connect(ends, pair.server.ipv4, port)
    pair.server.run(["rdma", "link", "delete", pair.server.device])
    ends[1].expect_event("DISCONNECTED")
    shown(pair, {"connection": "closed_by_peer", "last_error": "none"})


def test_dead_peer_and_reset(pair, guest, ends, port):
    drivers.set_parameters(guest, peer_timeout=2 * guest.kernel.slowdown)
    connect(ends, pair.server.ipv4, port)
    silent = {"connection": "failed", "last_error": "its peer has fallen silent: -ETIMEDOUT"}
    with cuts.silence(pair, pair.server):
        for end in ends:
            end.expect_event("DISCONNECTED")
        shown(pair, {"peer_addr": pair.client.ipv4, **silent}, {"peer_port": port, **silent})
        assert counts(pair, "peer_timeouts") == [1, 1]
        assert counts(pair, "peer_resets") == [0, 0]

    # As after a reboot: the server's end goes unheard, and its TCP resets what comes next.
    forget(ends)
    drivers.set_parameters(guest, peer_timeout=0)
    connect(ends, pair.server.ipv4, port)
    pair.server.netem("loss 100%")
    pair.server.run(["rdma", "link", "delete", pair.server.device])
    pair.server.netem("")
    ends[1].post(agent.WR_SEND, ends[1].region(b"anyone there?"))
    shown(pair, {"connection": "failed", "last_error": "reset by the peer"})
    assert pair.client.counter("peer_resets") == 1


def test_by_hand(pair, guest, ends):
    """The client is the second to get to RTR, and the server answers it by calling back."""
    server, client = pair
    first, last = map(int, guest.read("/sys/module/zwarp/parameters/ports").split("-"))

    def port_of(number):
        return first + number % (last - first)

    for kind in (agent.UC, agent.RC):
        forget(ends)
        numbers = [end.create_qp(kind) for end in ends]
        ports = [port_of(number) for number in numbers]
        ends[0].call("join", client.ipv4, numbers[1])
        shown(pair, {"connection": "waiting", "peer_addr": client.ipv4, "peer_port": ports[1],
                     "last_error": "none"}, {"connection": "none"})
        ends[1].call("join", server.ipv4, numbers[0])
        send(*ends)
        [(own, _)] = tcp_ports(server)
        both = {"connection": "established", "via": "by_hand", "last_error": "none",
                **TERMS, "ird": 128, "ord": 128}
        shown(pair,
              {"qp_port": ports[0], **between(server.ipv4, own, client.ipv4, ports[1]), **both},
              {"qp_port": ports[1], **between(client.ipv4, ports[1], server.ipv4, own), **both})

    # The RC QP outlives its peer, until a request goes unanswered.
    ends[0].call("reset")
    shown(pair, {"state": "RTS", "connection": "closed_by_peer", "last_error": "none"})
    source = ends[1].region(b"late")
    ends[1].post(agent.WR_SEND, source)
    ends[1].expect_completion("send", source, agent.RETRY_EXC_ERR)
    shown(pair, {"state": "ERR", "connection": "failed",
                 "last_error": "no answer: that QP is gone, or is not connected to this one"})

    forget(ends)
    numbers = [end.create_qp(agent.UD) for end in ends]
    sink, source = ends[0].region(bytes(50)), ends[1].region(bytes(50))
    ends[0].receive(sink)
    ends[1].call("join", server.ipv4, numbers[0])
    ends[1].post(agent.WR_SEND, source, key=OWN_QKEY)
    ends[0].expect_completion("receive", sink, agent.LOC_LEN_ERR)
    shown(pair, *({"via": "udp", "local_addr": node.ipv4, "local_port": port_of(number),
                   "last_error": error} for node, number, error in
                  zip(pair, numbers, ("a receive failed: local length error", "none"))))


@pytest.mark.long
def test_ipv6_and_an_outage(pair, guest, port):
    server, client = pair
    ends = []
    for node in map(copy.copy, pair):
        node.ipv4 = node.ipv6  # where the program listens, and connects from
        ends.append(UserQp(node, port))
    connect(ends, server.ipv6, port)
    [(own, _)] = tcp_ports(client)
    shown(pair, between(server.ipv6, port, client.ipv6, own),
          between(client.ipv6, own, server.ipv6, port))

    client.sysctl(f"net.ipv6.conf.{client.netdev}.keep_addr_on_down", 1)
    guest.undo.callback(client.ip, f"link set {client.netdev} up")
    client.ip(f"link set {client.netdev} down")
    down = {"connection": "failed", "last_error": "the network interface went down"}
    shown(pair, down, down)


def test_listing_races_with_connections(pair, guest, port, soak):
    program = crowd.Crowd(pair, port)
    lister = guest.spawn(f"while :; do {' '.join(DUMP)} || exit; done", user=NOBODY, cwd="/")
    program.do("cycle", 1000 if soak else 12)
    assert lister.status is None, lister
    lister.kill()
    assert not lister.wait(check=False).stderr

    # These take several netlink messages.
    program.do("reserve", 16)
    program.do("connect", 16)
    qps = listed(guest)
    assert len({qp["lqpn"] for qp in qps}) == len(qps) == 32
    assert {qp["connection"] for qp in qps} == {"established"}
    assert (sorted((qp["local_port"], qp["peer_port"]) for qp in qps) ==
            sorted(ports for node in pair for ports in tcp_ports(node)))
    program.finish()


@traced
@pytest.mark.networks("side_by_side")
def test_kernel_consumer(pair, guest, trace):
    server, client = pair
    with storage.Storage(pair, packages.storage_tools()) as serve:
        trace.switch(1)
        serve.nvme()
        qps = listed(guest)
        hosts = [qp for qp in qps if qp["ifname"] == client.device]
        assert hosts and len(qps) == 2 * len(hosts)
        for qp in hosts:
            [target] = [each for each in qps if each["peer_port"] == qp["local_port"]]
            assert between(client.ipv4, target["peer_port"], server.ipv4,
                           target["local_port"]).items() <= qp.items()
            assert (qp["connection"], qp["via"], qp["crc"]) == ("established", "rdma_cm", 1)

            # Each queue's first command is a Send, whose id is a pointer in disguise.
            events = "\n".join(trace.of(qp, "request", "completion"))
            [first, *_] = re.findall(r"request (wr_id=\w+) op=send", events)
            assert f"completion {first} op=send" in events
    ids = set(re.findall(r"wr_id=0x(\w+)", str(trace.lines())))
    assert sum(int(each, 16) >> 48 == 0xffff for each in ids) < len(ids) / 2


@pytest.mark.long
@pytest.mark.networks("untouched")
def test_link_add_loads_all_that_programs_need(bare_pair, guest, kernel):
    build.make("all", *build.for_kernel(kernel))
    guest.run(["make", "install"], timeout=300)
    assert "ib_core" not in guest.read("/proc/modules")

    guest.run(["rdma", "link", "add", "zwarp0", "type", "zwarp", "netdev", "veth0"])
    guest.undo.callback(drivers.unload, guest, "zwarp")

    assert {"rdma_cm", "uverbs0"} <= set(guest.listdir("/dev/infiniband"))
    assert "PORT_ACTIVE" in guest.run(["ibv_devinfo", "-d", "zwarp0"]).stdout
