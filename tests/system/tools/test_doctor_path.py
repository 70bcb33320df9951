# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""zwarp doctor HOST and --listen, between two namespaces with real firewalls."""

import pytest

from harness import host
from support import verbs
from support.doctor import ids, parse, with_state
from support.stock import long

PORT = 18515
QUICK = ["--timeout", 1]
natively = pytest.mark.user_level("namespaces")
nowhere_else = pytest.mark.kernels()


@pytest.fixture
def mended(pair, hosts, port):
    """Check that doctor is content, and that programs connect in both ways."""
    def mended(*words):
        server, client = hosts
        assert "transfer" in ids(client.is_well(*words or [pair.server.ipv4]))
        assert client.can_ping(pair.server, port)
        six = ":" in "".join(map(str, words))
        gid = six * (4 if pair.native else 1)
        for kind in ("rc", "ud"):
            common = [f"ibv_{kind}_pingpong", "-c", "-g", gid, "-s", 900, "-n", 5,
                      "-p", port + 1]
            listener = server.spawn([*common, "-d", pair.server.device])
            pair.server.wait_for_listener(port + 1, listener)
            client.run([*common, "-d", pair.client.device, pair.server.ipv4])
            assert "9000 bytes in" in listener.wait().stdout and "invalid" not in listener.stdout
    return mended


@natively
def test_open_path(pair, hosts):
    server, client = hosts
    engine = "the user-level engine" if client.is_native else "the module"
    listener = server.listen("--once")
    findings = client.consult(pair.server.ipv4)

    assert with_state(findings, "ok") == findings
    assert ids(findings) == ["listener", "ports", "ports", "transfer"]
    assert all("62500-63500" in each["message"] and "1001 tried" in each["message"]
               for each in findings[1:3])
    assert f"from {engine} here to {engine}" in findings[3]["message"]
    assert [node.counters()["rx_placed_bytes"] for node in pair] == [128 << 10] * 2
    assert pair.client.ipv4 in parse(listener.wait().stdout.splitlines()[1])[0]["message"]


@natively
@nowhere_else
def test_ways_to_name_a_host(pair, hosts):
    server, client = hosts
    names = pair.server.guest.shared / "hosts"
    names.write_text(f"{pair.server.ipv6} both\n{pair.server.ipv4} both\n")
    (names.parent / "nsswitch").write_text("hosts: files\n")
    client.as_root(f"mount --bind {names} /etc/hosts; "
                   f"mount --bind {names.parent}/nsswitch /etc/nsswitch.conf")
    server.listen()
    server.listen("--port=5000", pair.server.ipv4)

    for name in (pair.server.ipv6, f"[{pair.server.ipv6}]", f"::ffff:{pair.server.ipv4}",
                 " Both\r"):
        assert "transfer" in ids(client.is_well(name))
    assert "transfer" in ids(server.is_well("127.0.0.1"))
    assert "transfer" in ids(client.is_well("both", "--port", 5000))
    assert "nobody" in client.complaint("host-unknown", "nobody")["message"]
    assert "cannot listen" in server.run("zwarp doctor --listen", check=False).stderr


@natively
@nowhere_else
@pytest.mark.parametrize("address", ["192.0.2.1", "2001:db8::1", long("10.0.0.9"), long("fd00::9")])
def test_unreachable_host(hosts, address):
    assert address in hosts[1].complaint("host-unreachable", address, "--timeout", 10)["message"]


@natively
@nowhere_else
def test_no_listener(pair, hosts, mended):
    server, client = hosts
    [step] = client.complaint("listener-missing", pair.server.ipv4, "--port", 5000)["fix"]

    assert (step["host"], step["root"]) == ("peer", False)
    pair.server.wait_for_listener(5000, server.spawn(step["command"]))
    mended(pair.server.ipv4, "--port", 5000)


@natively
@nowhere_else
@pytest.mark.parametrize("family, rule, id, words", [
    ("ipv4", f"tcp dport {PORT} drop", "port-dropped", f"TCP port {PORT} "),
    ("ipv4", f"tcp dport {PORT} reject", "port-refused", f"TCP port {PORT} "),
    long("ipv6", f"tcp dport {PORT} reject", "port-refused", f"TCP port {PORT} "),
    long("ipv4", f"tcp dport {PORT} reject with icmpx admin-prohibited", "port-refused", "TCP"),
    long("ipv6", f"tcp dport {PORT} reject with icmpx admin-prohibited", "port-refused", "TCP"),
    ("ipv6", "tcp dport { 62777, 63000-63009 } drop", "port-dropped",
     "TCP ports 62777, 63000-63009 "),
    ("ipv4", "tcp dport 62500-63500 reject with tcp reset", "port-refused",
     "TCP ports 62500-63500 "),
    long("ipv4", "tcp dport 60000-65000 reject", "port-refused", "TCP ports 62500-63500 "),
    ("ipv4", "udp dport 63500 drop", "port-dropped", "UDP port 63500 "),
    long("ipv6", "meta l4proto udp reject", "port-refused", "UDP ports 62500-63500 "),
])
def test_blocked_port(pair, hosts, mended, family, rule, id, words):
    server, client = hosts
    address = getattr(pair.server, family)
    server.filter(rule)
    client.install("nft")
    server.listen()
    finding = client.complaint(id, address, *QUICK)

    assert words in finding["message"]
    client.obey(finding)
    mended(address)


@natively
@nowhere_else
@pytest.mark.skipif(bool(host.which("nft")), reason="the advice is for nft where that is installed")
@pytest.mark.parametrize("family, program", [long("ipv4", "iptables"), long("ipv6", "ip6tables")])
def test_blocked_by_iptables(pair, hosts, mended, family, program):
    server, client = hosts
    address = getattr(pair.server, family)
    server.install("iptables")
    server.as_root(f"{program} -A INPUT -p udp --dport 62600:62700 -j DROP")
    server.listen()

    client.obey(client.complaint("port-dropped", address, *QUICK))
    mended(address)


@natively
@nowhere_else
@pytest.mark.long
def test_wide_range_is_sampled(pair, hosts, mended):
    server, client = hosts
    for each in hosts:
        each.settings.append("export ZWARP_PORTS=1024-16000")
    server.filter("udp dport 5000-9000 drop")
    server.listen()

    client.obey(client.complaint("port-dropped", pair.server.ipv4, *QUICK))
    mended()


@natively
@nowhere_else
def test_ranges_differ(pair, hosts, mended):
    server, client = hosts
    server.settings.append("export ZWARP_PORTS=5000-5010")
    server.listen()

    client.obey(client.complaint("ports-differ", pair.server.ipv4))
    mended()


@pytest.mark.long
def test_module_against_the_user_level_engine(pair, hosts, port):
    server, client = hosts
    server.settings.append("export ZWARP_PORTS=5000-5010")
    server.listen("--engine", "user")

    client.obey(client.complaint("ports-differ", pair.server.ipv4))
    assert "module here to the user-level" in client.is_well(pair.server.ipv4)[-1]["message"]
    assert pair.client.read("/sys/module/zwarp/parameters/ports") == "5000-5010\n"


@pytest.mark.long
@pytest.mark.parametrize("side", [0, 1])
def test_no_device_on_the_path(pair, hosts, mended, side):
    node = pair[side]
    node.run(["rdma", "link", "delete", node.device])
    hosts[0].listen()

    hosts[1].obey(hosts[1].complaint("device-missing", pair.server.ipv4))
    mended()


@natively
@nowhere_else
def test_address_translation(pair, hosts):
    server, client = hosts
    pair.client.ip("address add 10.0.0.7/24 dev veth1")
    client.filter("snat ip to 10.0.0.7", hook="nat hook postrouting")
    server.listen()

    finding = client.complaint("address-translated", pair.server.ipv4, state="warning")
    assert "arrives as one from 10.0.0.7" in finding["message"]


@natively
@nowhere_else
@pytest.mark.long
def test_path_that_loses_large_packets(pair, hosts, mended):
    server, client = hosts
    server.filter("tcp dport 62500-63500 meta length > 1000 drop")
    server.listen()

    assert "MTU" in client.complaint("transfer-failed", pair.server.ipv4, *QUICK)["note"]
    server.as_root("nft flush ruleset")
    mended()


_OCCUPY = """
import socket, time
held = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(2)]
for index, each in enumerate(held):
    each.bind(("", 5000 + index))
print("held")
print(held[0].recv(100))
"""


@natively
@nowhere_else
def test_ports_in_use_are_left_alone(pair, hosts):
    server, client = hosts
    for each in hosts:
        each.settings.append("export ZWARP_PORTS=5000-5001")
    owner = server.python(_OCCUPY)
    owner.expect("held")
    server.listen()

    assert "UDP" in client.complaint("ports-busy", pair.server.ipv4, state="warning")["message"]
    assert owner.status is None


_HOLD = f"""
import socket, sys
connection = socket.create_connection((sys.argv[1], {PORT}))
connection.sendall(b"zwarp-doctor 1\\nopen udp 63500\\n")
for answer in connection.makefile():
    print(answer, end="")
"""


@pytest.mark.user_level("side_by_side")
@nowhere_else
def test_groups_can_be_joined_during_a_check(pair, hosts):
    server, client = hosts
    server.listen()
    client.python(_HOLD, pair.server.ipv4).expect("opened 63500")

    verbs.run_cases(pair, "ud/multicast")


_ANSWER = f"""
import socket, sys
listener = socket.create_server(("", {PORT}))
caller = listener.accept()[0]
caller.sendall(sys.argv[1].encode() * int(sys.argv[2]))
listener.accept()
"""


@natively
@nowhere_else
@pytest.mark.parametrize("answer, times", [
    ("SSH-2.0-other\r\n", 1), ("x", 100000), long("", 1),
    ("zwarp-doctor 1 user 62500-63500 nft 10.0.0.1 10.0.0.2';reboot / 0\n", 1),
    ("zwarp-doctor 1 user 62500-63500 nft 10.0.0.1 10.0.0.2 / 0\nnonsense\n", 1)])
def test_something_else_listens(pair, hosts, answer, times):
    server, client = hosts
    pair.server.wait_for_listener(PORT, server.python(_ANSWER, answer, times))

    assert client.complaint("listener-foreign", pair.server.ipv4, *QUICK)["fix"] == []


_ASK = f"""
import socket, sys
def ask(*requests):
    with socket.create_connection((sys.argv[1], {PORT})) as connection:
        answers = connection.makefile()
        for request in requests:
            if request == "knock":
                socket.socket(type=socket.SOCK_DGRAM).sendto(b"hello", (sys.argv[1], 62500))
                stranger = socket.socket(type=socket.SOCK_DGRAM)
                stranger.bind(("10.0.0.7", 0))
                stranger.sendto(b"hello", (sys.argv[1], 62501))
                continue
            connection.sendall(request.encode() + b"\\n")
            answer = answers.readline()
    print(answer.strip() or "dropped")
hello = "zwarp-doctor 1"
ask("GET / HTTP/1.0")
ask(hello, "open tcp 22 80 65536")
ask(hello, "open tcp 22 62500 128036")
ask(hello, "open tcp " + " ".join(map(str, range(62500, 63500))))
ask(hello, "transfer 22")
ask(hello, "open udp 62500 62501", "knock", "heard")
"""


@natively
@nowhere_else
def test_listener_keeps_to_its_range_and_starts_nothing(pair, hosts):
    server, client = hosts
    pair.client.ip("address add 10.0.0.7/24 dev veth1")
    server.filter("udp sport != 3935 counter", "tcp flags == syn counter",
                  hook="filter hook output")
    server.listen()

    assert client.python(_ASK, pair.server.ipv4).wait().stdout.splitlines() == [
        "dropped", "dropped", "opened 62500", "dropped", "dropped", "heard 62500"]
    assert "transfer" in ids(client.is_well(pair.server.ipv4))
    assert server.as_root("nft list table inet first").stdout.count("packets 0 ") == 2
