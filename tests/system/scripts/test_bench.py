# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/bench: that every row, peer and place gives figures. Speeds are not judged here."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import host
from harness.bench import targets, workloads
from harness.cli import HarnessError
from harness.guest import remote
from support import stock

# Some of its programs run only on idle processors.
pytestmark = pytest.mark.alone

PEERS = ["zwarp", "zwarp-crc", "zwarp-roce", "zwarp-roce-crc-hand", "siw", "siw-gso", "rxe", "tcp"]
BENCH = [host.REPO / "scripts/bench", "--rounds", "1", "--seconds", "1"]


def expect_figures(rows, peers, *options, before=()):
    done = subprocess.run([*before, *BENCH, "--rows", ",".join(rows), "--peers", ",".join(peers),
                           *options], capture_output=True, text=True, timeout=900)

    assert done.returncode == 0, done.stderr
    medians = re.findall(r"(?m)^  (\S+) +(\d+\.\d)", done.stdout)
    assert [peer for peer, median in medians if float(median) > 0] == peers * len(rows)
    return done


@stock.long_in_a_guest
def test_every_peer_gives_a_figure(kernel):
    expect_figures(list(workloads.BASIC), PEERS)


@stock.long_in_a_guest
@pytest.mark.parametrize("options", [[], ["--two-guests"]], ids=["veth", "two_guests"])
def test_connections_are_timed(kernel, options):
    expect_figures(["connect", "connect-burst", "echo", "echo-burst"],
                   ["zwarp-roce", "zwarp", "rxe"], *options)


@pytest.mark.parametrize("rows, peers", [
    (["write-64k"], ["zwarp-crc"]),
    stock.long(["write-bw"], [f"ceiling-{way}{crc}" for way in ("write", "splice")
                              for crc in ("", "-crc")]),
    stock.long(list(workloads.ON_UCX), ["zwarp-crc", "tcp"]),
    pytest.param(list(workloads.BASIC), ["zwarp", "tcp", "libfabric"], marks=pytest.mark.long),
    pytest.param(["crc-native"], ["zwarp", "isa-l"], marks=pytest.mark.long)],
    ids=["some", "ceiling", "ucx", "all", "crc"])
def test_native_peers_give_figures(rows, peers):
    done = expect_figures(rows, peers, "--native", "--congestion", "reno")
    assert "congestion control reno," in done.stdout


@pytest.mark.long
def test_the_fastest_congestion_control_is_used_and_the_machine_keeps_its_own():
    own = Path("/proc/sys/net/ipv4/tcp_congestion_control")
    before = own.read_text()
    done = expect_figures(["write-64k-lat"], ["tcp-blocking"], "--native")

    rates = {name: float(rate) for name, rate in re.findall(r"TCP with (\S+): (\S+)", done.stderr)}
    assert list(rates) == own.with_name("tcp_allowed_congestion_control").read_text().split()
    assert rates[re.search(r"congestion control (\S+),", done.stdout)[1]] == max(rates.values())
    assert own.read_text() == before


@pytest.mark.long
def test_an_unknown_congestion_control_is_refused():
    done = subprocess.run([*BENCH, "--native", "--rows", "write-64k", "--congestion", "none"],
                          capture_output=True, text=True, timeout=900)
    assert done.returncode == 1 and "control 'none' is not one of" in done.stderr


@stock.long_in_a_guest
@pytest.mark.parametrize("options, apart", [
    (["--native"], True), ([], False), (["--two-guests"], True)],
    ids=["native", "veth", "two_guests"])
def test_cpu_time_is_given_for_each_end_that_can_be_told_apart(kernel, tmp_path, options, apart):
    expect_figures(list(workloads.CPU), ["zwarp-crc", "tcp"], "--json", tmp_path / "out.json",
                   *options)

    for row in json.loads((tmp_path / "out.json").read_text())["rows"].values():
        for total, *ends in (peer["median"].values() for peer in row["peers"].values()):
            assert len(ends) == (2 if apart else 0)
            assert not apart or min(ends) > 0 and sum(ends) == pytest.approx(total)


@stock.long_in_a_guest
def test_ucx_and_mpi_run_on_both_kinds_of_link(kernel):
    expect_figures(list(workloads.ON_UCX), ["zwarp-crc", "zwarp-roce-crc", "tcp"])


@stock.long_in_a_guest
@pytest.mark.parametrize("options, groups", [([], targets.MODULE), (["--native"], targets.ENGINE)],
                         ids=["module", "engine"])
def test_every_target_gets_a_verdict(kernel, tmp_path, options, groups):
    done = subprocess.run([*BENCH, *options, "--targets", "--json", tmp_path / "out.json"],
                          capture_output=True, text=True, timeout=2700)

    assert done.returncode in (0, 3), done.stderr
    verdicts = json.loads((tmp_path / "out.json").read_text())["targets"]
    assert [each["ratio"] > 0 for each in verdicts] == [True] * sum(map(len, groups.values()))
    assert all(each["holds"] for each in verdicts) == (done.returncode == 0)


@stock.long_in_a_guest
@pytest.mark.parametrize("options", [[], ["--two-guests"]], ids=["veth", "two_guests"])
def test_jumbo_frames(kernel, options):
    done = expect_figures(["write-64k"], ["zwarp", "rxe", "tcp"], "--mtu", "9000", *options)
    assert "MTU 9000" in done.stdout


@stock.long_in_a_guest
def test_sizes_are_plotted(kernel, tmp_path):
    subprocess.run([*BENCH, "--sizes", tmp_path, "--peers", "zwarp,tcp"], check=True, timeout=900)

    for name in ("latency", "bandwidth"):
        assert {"zwarp", "tcp", "64 KiB"} <= set(
            re.findall(r">([^<]+)</text>", (tmp_path / f"{name}.svg").read_text()))


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a script in the place of ssh. Its arguments are -T, --, a destination and a command."""
    def install(script):
        (tmp_path / "ssh").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "ssh").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{host.SYSTEM_PATH}")

    return install


@stock.long_in_a_guest
def test_hosts_that_are_both_one_guest(kernel, stand_in):
    stand_in('exec sh -c "$4"')
    done = expect_figures(["write-64k", "send-lat"], ["rdma", "rdma-hand", "tcp"],
                          "--hosts", "a,b", "--devices", "zwarp0,zwarp1",
                          before=[host.REPO / "scripts/demo", "--", "env",
                                  f"PATH={os.environ['PATH']}"])
    assert re.match(r"a \(.* zwarp0 on veth0, MTU 1500\) and b \(.* zwarp1 on veth1", done.stdout)
    assert "congestion control cubic," in done.stdout and "TCP with" not in done.stderr


def test_a_host_takes_text_as_text_and_keeps_no_program(stand_in, tmp_path):
    stand_in(f'printf %s "$3" > {tmp_path}/destination\n'
             'exec unshare --map-root-user --net sh -c "$4"')
    text = "a b; $(echo c) 'd\""
    with remote.Host(text) as visited:
        assert visited.run(["printf", "%s", text]).stdout == text
        with pytest.raises(HarnessError, match="cannot run no-such-program on a b"):
            visited.run(["no-such-program"])
        os.mkfifo(tmp_path / "held")
        visited.spawn(["sh", "-c", f"exec sleep 600 > {tmp_path}/held"])
        held = open(tmp_path / "held")

    with held:
        subprocess.run(["cat"], stdin=held, timeout=60)  # ends when the writer has gone
    assert (tmp_path / "destination").read_text() == text


def test_a_failed_login_is_explained(stand_in):
    stand_in("echo Permission denied >&2; exit 255")
    with pytest.raises(HarnessError, match="(?s)on far through ssh.*Permission denied"):
        remote.Host("far")
