# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The sockets layer's settings, its installation, and the devices that it may find."""

import subprocess
import sys

import pytest

from harness import build, host
from harness.fetch import kernel_source
from harness.guest import drivers, sandbox
from support import stock
from support.layer import PAYLOAD, TIMEOUT, Layer, Trial, copy_with_socat

BOTH = ("server", "client")


def natively(test):
    return pytest.mark.kernels()(pytest.mark.user_level("namespaces")(test))


def preloaded(trial):
    return ["env", f"ZWARP_SOCKETS_LOG={trial.layer.path}",
            "LD_PRELOAD=build/lib/libzwarp-sockets.so"]


@natively
@pytest.mark.parametrize("peers, verdict", [
    ("192.0.2.1, 10.0.0.0/30", "is upgraded to iWARP"),
    ("10.0.0.4/30,fd00::/8", "stays on TCP: ZWARP_SOCKETS_PEERS leaves the peer out")])
def test_only_the_named_peers_are_asked(pair, port, peers, verdict):
    trial = Trial(pair, port, BOTH)
    trial.prefixes = dict.fromkeys(BOTH, trial.layer.command(peers=peers, buffer="20K", spin=0))
    copy_with_socat(trial, verdict)
    assert (stock.placed(pair) >= len(PAYLOAD)) == ("upgraded" in verdict)


@natively
@pytest.mark.parametrize("peers", ["", " None "])
def test_no_peer_is_admitted(pair, port, peers):
    layer = Layer(pair, port)
    command = layer.command(sys.executable, "-B", "-S", "tests/sockets", pair.server.ipv4,
                            pair.server.ipv4, "calls.half_close", peers=peers)
    assert "not connected" in pair.server.run(command, check=False, timeout=TIMEOUT).stderr
    assert layer.log() == ""


@pytest.mark.parametrize("word", ["none", " NONE "])
def test_the_defaults_can_be_typed(test_programs, tmp_path, word):
    settings = {"ZWARP_SOCKETS_LOG": word, "ZWARP_SOCKETS_PEERS": " All "}
    subprocess.run([host.REPO / sandbox.COMMAND, "run", "--sockets", "true"], env=settings,
                   cwd=tmp_path, check=True)
    assert list(tmp_path.iterdir()) == []


@natively
def test_a_port_with_a_path_of_its_own_stays_on_tcp(pair, port):
    pair.client.ip(f"route add {pair.server.ipv4} dev {pair.client.netdev} mtu 1400 table 7",
                   f"rule add ipproto tcp dport {port} lookup 7")
    copy_with_socat(Trial(pair, port, BOTH), "stays on TCP: its path differs", ends=1)
    assert stock.placed(pair) == 0


@natively
def test_an_address_without_a_device_stays_on_tcp(pair, port):
    trial = Trial(pair, port, BOTH)
    trial.prefixes["client"] = ["env", "ZWARP_NETDEV=lo", *trial.layer.command()]
    copy_with_socat(trial, "stays on TCP: no RDMA device has its address", ends=1)
    assert stock.placed(pair) == 0


LEAVE_TIME_WAIT = """
import socket, sys
with socket.create_server((sys.argv[1], int(sys.argv[2]))) as listener:
    socket.create_connection(listener.getsockname()).close()
    listener.accept()[0].close()
"""


@natively
def test_a_port_that_is_shared_stays_on_tcp(pair, port):
    pair.client.sysctl("net.ipv4.ip_local_port_range", "62000 62000")
    pair.client.run([sys.executable, "-c", LEAVE_TIME_WAIT, pair.client.ipv4, port + 1])
    copy_with_socat(Trial(pair, port, BOTH), "stays on TCP: another socket shares its port", ends=1)
    assert stock.placed(pair) == 0


@stock.long_in_a_guest
def test_a_host_without_a_device_stays_on_tcp(bare_pair, port):
    trial = Trial(bare_pair, port, BOTH)
    trial.prefixes = dict.fromkeys(BOTH, preloaded(trial))
    copy_with_socat(trial, "every connection stays on TCP: there is no RDMA device")


@stock.long_in_a_guest
@pytest.mark.parametrize("role", BOTH)
def test_too_little_locked_memory_stays_on_tcp(pair, port, role):
    trial = Trial(pair, port, BOTH)
    trial.prefixes[role] = ["prlimit", "--memlock=1000000", "setpriv", "--bounding-set=-ipc_lock",
                            *trial.layer.command()]
    copy_with_socat(trial, "stays on TCP: memory cannot be registered; see ulimit -l", ends=1)
    assert trial.layer.upgraded() == 0


HOLD_PORTS = """
import socket, sys
held = [socket.create_server(("", port)) for port in range(61000, 61256) if port % 4]
sys.stdin.read()
"""


@stock.long_in_a_guest
@pytest.mark.networks("namespaces")
def test_most_ephemeral_ports_are_tcps(pair, port):
    """rdma_cm chooses among them as if all were free."""
    for node in pair:
        node.sysctl("net.ipv4.ip_local_port_range", "61000 61255")
        node.wait_for_listener(61255, node.spawn(["python3", "-c", HOLD_PORTS], stdin="pipe"))
    for offset in range(4):
        copy_with_socat(Trial(pair, port + offset, BOTH))


@stock.long_in_a_guest
@pytest.mark.parametrize("role", BOTH)
def test_the_module_with_the_user_level_engine(pair, port, role):
    trial = Trial(pair, port, BOTH)
    trial.prefixes[role] = [sandbox.COMMAND, "run", "--engine", "user", *trial.layer.command()]
    with stock.placing([pair.server] if role == "client" else [pair.client], 1):
        copy_with_socat(trial)


@stock.long_in_a_guest
@stock.uses_siw
@pytest.mark.networks("side_by_side")
def test_another_rdma_device(bare_pair, port):
    for node in bare_pair:
        drivers.attach(node, "siw")
    trial = Trial(bare_pair, port, BOTH)
    trial.prefixes = dict.fromkeys(BOTH, preloaded(trial))
    copy_with_socat(trial, "is upgraded to iWARP on siw")
    assert f"carried over iWARP: {len(PAYLOAD)} bytes sent" in trial.layer.log()


@pytest.mark.parametrize("name, value", [
    ("PEERS", "example"), ("PEERS", "10.0.0.0/33"), ("BUFFER", "1K"), ("BUFFER", "2 gallons"),
    ("SPIN", "-1"), ("LOG", "/dev/null/log")])
def test_bad_settings_are_named(test_programs, name, value):
    done = subprocess.run([host.REPO / sandbox.COMMAND, "run", "--sockets", "true"], text=True,
                          env={f"ZWARP_SOCKETS_{name}": value}, capture_output=True)
    assert done.returncode == 125 and f"ZWARP_SOCKETS_{name}" in done.stderr


def test_a_c_program_builds_against_what_is_installed(tmp_path):
    build.make("install-user", f"PREFIX={tmp_path}")
    (tmp_path / "main.c").write_text(
        "#include <errno.h>\n#include <zwarp/sockets.h>\n"
        "int main(void) { return !(zwarp_upgrade(0, 0) == -1 && errno == ENOTCONN); }\n")
    host.output(["gcc", "-std=c99", "-pedantic", "-Werror", "-Iinclude", "main.c", "-Llib",
                 "-lzwarp-sockets"], cwd=tmp_path)
    assert subprocess.run([tmp_path / "bin/zwarp", "run", "--sockets", tmp_path / "a.out"],
                          timeout=TIMEOUT).returncode == 0


@pytest.mark.long
@pytest.mark.alone
@pytest.mark.kernels(kernel_source.SERIES)
@pytest.mark.parametrize("options, peers", [(["--native"], 5), ([], 10)], ids=["native", "guest"])
def test_the_benchmark_gives_every_figure(kernel, options, peers):
    lines = host.output([host.REPO / "scripts/bench", "--sockets", "--rounds", 1, "--seconds", 1,
                         *options]).splitlines()
    rows = [line.split() for line in lines if line.startswith("  ")]
    assert [len(row[1::2]) for row in rows] == [3] * peers + [6] * peers
    # rsockets on siw loses a round now and then.
    ours = [row for row in rows if not row[0].startswith("rsockets")]
    assert all(figure != "failed" and float(figure) > 0 for row in ours for figure in row[1::2]), (
        "\n".join(lines))
