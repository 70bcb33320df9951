# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What only the user-level engine has to do. Tests marked user_level elsewhere run on both."""

import signal
import sys

import pytest

from support import stock, verbs

pytestmark = [pytest.mark.kernels(), pytest.mark.user_level("side_by_side")]

# As NCCL does it: by name at run time, and each symbol by its version.
OPENS_THE_LIBRARIES = """
import ctypes, sys
libc = ctypes.CDLL(None)
libc.dlvsym.restype = ctypes.c_void_p

def function(library, name, version, result):
    handle = ctypes.c_void_p(ctypes.CDLL(library)._handle)
    return ctypes.CFUNCTYPE(result, ctypes.c_void_p)(libc.dlvsym(handle, name, version))

first = ctypes.POINTER(ctypes.c_void_p)
verbs, cm = sys.argv[1:]
device = function(verbs, b"ibv_get_device_list", b"IBVERBS_1.1", first)(None)[0]
context = function(cm, b"rdma_get_devices", b"RDMACM_1.0", first)(None)[0]
name = function(verbs, b"ibv_get_device_name", b"IBVERBS_1.1", ctypes.c_char_p)
print(name(device).decode(), name(ctypes.cast(context, first)[0]).decode())
"""


@verbs.both_engines
def test_progress_channels_and_exit(pair):
    verbs.run_cases(pair, "process/", "forked/")


@pytest.mark.user_level("side_by_side", sanitized=verbs.SANITIZED)
@pytest.mark.kernels()
def test_thread_that_returns_to_a_destroyed_channel(pair):
    verbs.run_cases(pair, "late-reader/")


@pytest.mark.user_level("side_by_side", sanitized=verbs.SANITIZED)
def test_rdma_cm_as_on_roce(pair):
    verbs.run_cases(pair, "roce/", "fork-while-connecting")


@pytest.mark.long
def test_a_reply_that_is_never_read(pair):
    verbs.run_cases(pair, "unread-reply")


def test_an_iwarp_listeners_port_is_taken(pair, port):
    command = ["ucmatose", "-b", pair.server.ipv4, "-p", port]
    first = pair.server.spawn(command, env={"ZWARP_TRANSPORT": "iwarp"})
    pair.server.wait_for_listener(port, first)
    assert "Address already in use" in pair.server.run(command, check=False, timeout=30).stderr


@pytest.mark.user_level("loopback")
def test_datagrams_that_find_the_socket_full_are_counted(pair, port):
    def find_port():
        return [int(line.split()[1].rpartition(":")[2], 16)
                for line in pair.server.read("/proc/thread-self/net/udp6").splitlines()[1:]]

    server = pair.server.spawn(["ibv_ud_pingpong", "-g", 0, "-p", port])
    pair.server.wait_for_listener(port, server)
    target, = (each for each in find_port() if each >= 62500)
    server.kill(signal.SIGSTOP)
    pair.server.run([sys.executable, "-I", "-S", "-c", f"""import socket
flood = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(40000):
    flood.sendto(bytes(4000), ("127.0.0.1", {target}))"""])
    server.kill(signal.SIGCONT)
    pair.server.guest.until("count", lambda: pair.server.counters()["datagrams_dropped"] == 40000)
    pair.server.guest.until("notice", lambda: "net.core.rmem_max" in server.stderr)


@pytest.mark.parametrize("transport", ["iwarp", stock.long("ib")])
def test_rdma_cm_as_on_iwarp(pair, transport):
    pair.server.guest.set_parameter("transport", transport)
    verbs.run_cases(pair, "connections/", "disconnect/", "process/burst", "cancel/", "faults/",
                    "ud/")
    pair.server.run(["ibv_devinfo"]).expect(
        r"transport:\s+" + ("iWARP" if transport == "iwarp" else "InfiniBand"))


@pytest.mark.user_level("namespaces")
@pytest.mark.parametrize("own_qp", [[], ["-q"]], ids=["ids_qp", "own_qp"])
@pytest.mark.parametrize("iwarp_end", ["server", "client"])
def test_roce_meets_iwarp(pair, port, iwarp_end, own_qp):
    def rping(role, *words):
        look = ["env", "ZWARP_TRANSPORT=iwarp"] if role == iwarp_end else []
        return [*look, "rping", "-V", "-v", "-C", 3, "-a", pair.server.ipv4, "-p", port, *words,
                *([] if look else own_qp)]

    with stock.placing(pair, 3 * 64):
        _, client = pair.converse(rping("server", "-s"), rping("client", "-c"), port)
    assert "ping data: rdma-ping-2" in client.stdout


@verbs.both_engines
def test_connections_by_hand(pair):
    """test_by_hand.py has these beside cases that wait long, and so seldom under a sanitizer."""
    verbs.run_cases(pair, "by-hand/", options=["--by-hand"])


# TSan cannot see how this program's own threads wait for each other.
@pytest.mark.user_level("side_by_side", sanitized=verbs.SANITIZED[:1])
def test_races(pair):
    verbs.run_cases(pair, "races/")


@pytest.mark.long
@pytest.mark.user_level("side_by_side", sanitized=verbs.SANITIZED[:1])
def test_a_fork_as_the_engine_starts(pair):
    """ASan's allocator does not lock itself for a fork. Each process has one chance to meet it."""
    for _ in range(150):
        verbs.run_cases(pair, "races/kill", options=["--rounds", 1])


@verbs.both_engines
@pytest.mark.parametrize("crc, options", [(1, []), stock.long(0, ["--by-hand"])],
                         ids=["rdma_cm", "by_hand"])
def test_abandoned_requests(pair, crc, options):
    """test_zero_copy.py has these beside cases that need the kernel's plug qdisc."""
    pair.server.guest.set_parameter("crc", crc)
    verbs.run_cases(pair, "abandon/", options=options)


@verbs.both_engines
def test_early_placement_only_asks_for_markers(pair, port):
    """A socket shows nothing behind a gap, so what follows a loss is placed in order, and once."""
    pair.server.guest.set_parameter("early_placement", 1)
    verbs.lose_packets(pair)
    with verbs.expect_markers(pair):
        verbs.run_stream(pair, port, 10)
    for node in pair:
        assert node.tcp_statistic("RetransSegs") > 0
        assert node.counters()["rx_placed_bytes"] == 10 * verbs.ROUND_BYTES


def test_large_payload_is_not_staged_without_crc(pair, port):
    pair.server.guest.set_parameter("crc", 0)
    verbs.run_stream(pair, port, 40)
    for counters in (node.counters() for node in pair):
        assert counters["rx_placed_bytes"] > 40 << 20
        assert counters["rx_staged_bytes"] < counters["rx_placed_bytes"] / 20


@pytest.mark.parametrize("suffix", [".so", ".so.1"])
def test_program_that_opens_the_libraries(guest, suffix):
    opened = guest.run(["env", sys.executable, "-I", "-c", OPENS_THE_LIBRARIES,
                        "libibverbs" + suffix, "librdmacm" + suffix])
    assert opened.output == "zwarp0 zwarp0\n"


@pytest.mark.user_level("loopback", "namespaces")
def test_needs_no_privilege(pair):
    node = pair.server
    status = node.run("grep CapEff /proc/self/status; ulimit -l; cat /proc/self/uid_map").stdout
    _, capabilities, locked, _, real_user, _ = status.split()
    assert (int(capabilities, 16), locked) == (0, "0") and real_user != "0"

    info = node.run(["ibv_devinfo", "-v", "-d", node.device])
    assert info.stderr == ""
    for line in (r"transport:\s+InfiniBand", r"state:\s+PORT_ACTIVE", r"max_qp_wr:\s+16384",
                 *(rf"GID\[ +{index}\]:\s+::ffff:{node.ipv4}, RoCE v2" for index in (0, 1, 3))):
        info.expect(line)


def device_addresses(node, **env):
    listing = node.run("for each in $(ibv_devices | grep -o 'zwarp[0-9]*'); do "
                       "ibv_devinfo -v -d $each | grep 'GID\\[' | "
                       "grep -o -m 1 'ffff:[0-9a-f.:]*'; done", env=env)
    return listing.stdout.split()


def test_devices_follow_the_setting_and_the_interfaces(pair):
    first, second, loopback = "ffff:10.0.0.1", "ffff:10.0.0.2", "ffff:127.0.0.1"
    node = pair.server
    assert device_addresses(node, ZWARP_NETDEV=" veth1 , lo,veth1\r\n") == [second, loopback]
    assert sorted(device_addresses(node, ZWARP_NETDEV="")) == [first, second]
    assert device_addresses(node, ZWARP_NETDEV="", ZWARP_TRANSPORT="iwarp")[2:] == [
        "ffff:7f00:0001"]
    node.ip("link set veth0 down")
    node.run(["ibv_devinfo", "-d", "zwarp0"]).expect(r"state:\s+PORT_DOWN")


@pytest.mark.user_level("loopback")
def test_many_processes_at_once(pair, port):
    def command(number):
        return ["ibv_rc_pingpong", "-c", "-e", "-g", 0, "-n", 20, "-s", 70000, "-p", port + number]

    servers = [pair.server.spawn(command(number)) for number in range(10)]
    for number, server in enumerate(servers):
        pair.server.wait_for_listener(port + number, server)
    with stock.placing(pair, 10 * 2 * 20 * 70000):
        clients = [pair.client.spawn([*command(number), "127.0.0.1"]) for number in range(10)]
        for side in servers + clients:
            assert "2800000 bytes in" in side.wait().stdout
            assert "invalid data" not in side.stdout


@pytest.mark.user_level("namespaces", sanitized=verbs.SANITIZED)
@pytest.mark.parametrize("how", ["kill", "silence"])
def test_peer_that_vanishes(pair, port, how):
    pair.server.guest.set_parameter("peer_timeout", 2 if how == "silence" else 30)
    survivor, victim = verbs.start_stream(pair, port)
    for process in (survivor, victim):
        process.expect("^streaming$", verbs.TIMEOUT)
    if how == "silence":
        pair.client.ip(f"address flush dev {pair.client.netdev}")
    victim.kill()

    assert int(survivor.wait(verbs.TIMEOUT).expect(r"^flushed \d+ requests and (\d+) receives$")[1])
    assert pair.server.counters()["peer_timeouts"] == (how == "silence")
