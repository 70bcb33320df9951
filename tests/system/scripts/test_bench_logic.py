# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/bench without a guest: its options, its reading of reports, and its arithmetic."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from harness.bench import (command_line, congestion, cpu_cost, cpu_load, main, nvme, peers,
                           perftest, plots, results, rounds, targets, traffic, workloads)
from harness.bench.turn import KIB, MIB, Sample
from harness.cli import HarnessError
from harness.guest import remote


def runs(*figures):
    return [Sample(figure) for figure in figures]


def parse(line):
    return command_line.parse(line.split())


def judge(line, medians):
    """The medians are by "row peer", and must be just those that the options ask for."""
    options, samples = parse(f"--targets {line}"), {}
    assert {" ".join(cell) for cell in options.cells} == set(medians)
    for cell, median in medians.items():
        row, peer = cell.split()
        samples.setdefault(row, {})[peer] = runs(median / 9, median, median * 2) if median else []
    return options, samples, [targets.judge(target, samples) for target in options.judged]


@pytest.mark.parametrize("stolen, figure, used", [([2, 0, 0], 1, 1), ([9, 1, 0], 2, 2),
                                                  ([9, 3, 5], 2, 3)])
def test_a_run_that_lost_its_cpus_is_repeated(monkeypatch, stolen, figure, used):
    def measure(turn):
        done.append(stolen[len(done)])
        return Sample(len(done))

    done = []
    monkeypatch.setattr(rounds, "_own_ticks",
                        lambda: cpu_load.Ticks(0, 100 * len(done), 2, sum(done)))

    assert rounds.measure_undisturbed(SimpleNamespace(measure=measure), None, 3).figure == figure
    assert len(done) == used


def test_one_lucky_trial_does_not_choose_the_congestion_control(monkeypatch):
    rates, used = {"bbr": [9, 3, 3], "reno": [5, 1, 5]}, []
    monkeypatch.setattr(congestion, "_offered", lambda bed: list(rates))
    monkeypatch.setattr(congestion, "_trial", lambda bed, name, port: rates[name].pop(0))
    monkeypatch.setattr(congestion, "_use", lambda bed, name: used.append(name))

    congestion.choose(SimpleNamespace(using=nullcontext), "", 3)
    assert used == ["reno"]


def test_table_has_median_spread_and_ratio():
    text = results.table(workloads.ALL["write-bw"],
                         {"a": runs(90, 300, 100), "b": runs(50), "c": []})

    assert [line.split() for line in text.splitlines()[1:]] == [
        ["a", "100.0", "90.0", "300.0", "210%", "1.00"],
        ["b", "50.0", "50.0", "50.0", "0%", "2.00"],
        ["c", "failed"]]


def test_cpu_time_is_shared_out_by_byte_and_by_message():
    workload = workloads.ALL["write-rate"]
    sample = workload.flow(64 * 100_000, busy_cpus=1.6)

    assert sample == Sample(100, cpu_ns_per_byte=250, cpu_us_per_message=16)
    assert results.table(workload, {"a": [sample]}).split()[-3:] == ["250.00", "16.00", "1.00"]


def test_busy_cpus_leave_out_idle_waiting_and_stolen_time():
    def stat(ticks):
        return cpu_load.parse(f"cpu  {ticks}\ncpu0 1 2\ncpu1 1 2\nintr 5\n")

    assert cpu_load.busy_cpus(stat("5 5 5 5 5 5 5 5 0 0"),
                              stat("55 15 65 35 15 15 25 15 40 0")) == 1.5


def test_a_program_is_charged_for_its_own_session():
    stat = "8 (a) b) S 7 6 5 0 -1 4194304 90 0 0 0 30 12 400 500 20 0 2 0"
    assert [cpu_cost.session_ticks(stat, session) for session in (5, 6, 8)] == [42, 0, 0]


def test_perftest_latency_columns():
    row, = perftest.rows(SimpleNamespace(
        stdout=" 8       1000          41.50        9000.10      60.25  \t       80.00     \t"
               "30.00\t\t410.75 \t\t9000.10\n"))
    assert (row.median_microseconds, row.tail_microseconds) == (60.25, 410.75)


def test_fio_report():
    assert nvme.bytes_per_second("Starting\n3;fio-3.33;reads;0;0;4100;4000;1000;1025;") == 4096000
    with pytest.raises(HarnessError, match="no results from fio"):
        nvme.bytes_per_second("3;fio-3.33;reads;0;5;4100;4000;1000;1025;")


@pytest.mark.parametrize("size, slow, depth_and_margin", [
    (MIB, False, (16, 0)), (64, True, (128, 0)), (64 * KIB, True, (4, 0)), (MIB, True, (2, 1))])
def test_queues_are_short_or_else_get_margins(size, slow, depth_and_margin):
    assert traffic.queue(size, slow) == depth_and_margin


@pytest.mark.parametrize("row, slow, count", [
    ("qps-64", False, 256), ("qps-640", False, 128), ("qps-64", True, 8), ("qps-640", True, 5)])
def test_many_qps_share_out_their_messages(row, slow, count):
    assert workloads.ALL[row].messages_each(1, slow) == count


def test_each_round_starts_with_another_peer():
    assert ["".join(rounds.order("abc", number)) for number in range(4)] == [
        "abc", "bca", "cab", "abc"]


@pytest.mark.parametrize("place, groups", [("", targets.MODULE), ("--native", targets.ENGINE)])
def test_every_target_can_be_measured(place, groups):
    options = parse(f"--targets {place}")
    assert (options.judged, options.rounds) == (sum(groups.values(), []), 5)
    for row, peer in options.cells:
        assert parse(f"--rows {row} --peers {peer} {place}").cells == [(row, peer)]
    assert parse(f"--targets main {place}").judged == groups["main"]


@pytest.mark.parametrize("line", ["", "--native", "--sizes", "--native --targets main"])
def test_default_settings_come_first(line):
    first = {row: peer for row, peer in reversed(parse(line).cells)}
    assert set(first.values()) == {"zwarp-crc"}
    assert peers.ALL["zwarp-crc"].parameters == {"crc": 1, "markers": 0, "early_placement": 0,
                                                 "strict": 0}


def test_the_ceiling_is_the_faster_way_to_send():
    *_, verdicts = judge("--native --rows read-bw --peers zwarp-crc,zwarp", {
        "read-bw zwarp-crc": 80, "write-bw ceiling-write-crc": 70,
        "write-bw ceiling-splice-crc": 100, "read-bw zwarp": 120, "write-bw tcp": 120})
    assert [(each.ratio, each.holds) for each in verdicts] == [(0.8, False), (1, True)]


def test_equal_is_no_more_but_not_less():
    *_, verdicts = judge("--rows send-lat --peers zwarp,zwarp-hand", {
        "send-lat zwarp": 40, "write-lat tcp": 40, "send-lat siw": 40, "send-lat zwarp-hand": 60,
        "send-lat rxe": 100})
    assert [(each.target.against, each.ratio, each.holds) for each in verdicts] == [
        ("tcp", 1, True), ("tcp", 1.5, False), ("siw", 1, False), ("rxe", 0.6, False)]


def test_the_better_of_two_latencies_is_the_lower():
    *_, verdicts = judge("--rows read-lat --peers zwarp,zwarp-hand", {
        "read-lat zwarp": 60, "read-lat zwarp-hand": 70, "read-lat siw": 200, "read-lat rxe": 100})
    assert [line.split()[-4:] for line in targets.table(verdicts, 5).splitlines()[1:]] == [
        ["0.60", "<=", "0.6", "holds"], ["0.70", "<=", "0.6", "MISSED"],
        ["of", "2", "targets", "hold"]]
    assert "a verdict takes 5 rounds" in targets.table(verdicts, 4)


def test_a_roce_link_may_be_a_tenth_worse_than_its_twin():
    line = "links,drivers --rows send-bw,send-lat,connect --peers zwarp-roce,zwarp-roce-hand"
    *_, verdicts = judge(line, {
        "send-bw zwarp-roce": 91, "send-bw zwarp": 100, "send-lat zwarp-roce": 111,
        "send-lat zwarp": 100, "send-bw zwarp-roce-hand": 178, "send-bw zwarp-hand": 200,
        "send-lat zwarp-roce-hand": 218, "send-lat zwarp-hand": 200,
        "connect zwarp-roce": 101, "connect rxe": 100})
    assert [each.holds for each in verdicts] == [True, False, False, True, False]


def test_crc_limit_has_a_pass_at_each_end():
    *_, (verdict,) = judge("--peers zwarp-crc", {
        "write-bw zwarp-crc": 135, "write-bw zwarp": 600, "crc-kernel zwarp": 400})
    assert verdict[2:] == (pytest.approx(150), pytest.approx(0.9), True)


def test_a_target_without_a_figure_does_not_hold():
    *_, verdicts = judge("--peers zwarp-strict", {"write-bw zwarp-strict": 99, "write-bw siw": 0})
    assert "NO FIGURE\n0 of 1" in targets.table(verdicts, 5)


def test_json_has_settings_samples_medians_and_verdicts():
    options, samples, verdicts = judge("--rows qps-64 --peers zwarp --rounds 4",
                                       {"qps-64 zwarp": 90, "write-64k zwarp": 180})
    found = json.loads(json.dumps(main.document(options, {"mtu": 9000}, samples, verdicts)))

    assert [found["settings"][name] for name in ("mtu", "rounds", "seconds")] == [9000, 4, 1]
    assert found["settings"]["peers"]["zwarp"]["parameters"]["crc"] == 0
    row = found["rows"]["qps-64"]
    assert (row["size"], row["qps"], row["unit"]) == (65536, 64, "MiB/s")
    assert row["peers"] == {"zwarp": {"samples": [{"figure": 10}, {"figure": 90}, {"figure": 180}],
                                      "median": {"figure": 90}, "failed": 1}}
    assert found["targets"] == [{
        "row": "qps-64", "peer": "zwarp", "median": 90, "against": "one QP", "yardstick": 180,
        "ratio": 0.5, "relation": ">=", "factor": 0.85, "holds": False}]


def test_peers_run_only_the_rows_that_they_can():
    assert parse("--rows qps-64,nvme-4k --peers tcp,zwarp-hand").cells == [
        ("qps-64", "zwarp-hand"), ("nvme-4k", "tcp")]
    assert parse("--peers tcp-blocking").cells == [
        (row, "tcp-blocking") for row in ("write-lat", "send-lat", "read-lat")]


@pytest.mark.parametrize("line, complaint", [
    ("--rows nothing", "'nothing' is not one of"),
    ("--rows qps-64 --peers tcp", "none of the peers can run qps-64"),
    ("--targets --peers siw", "no target is about"),
    ("--native --peers siw", "siw does not run here"),
    ("--native --mtu 9000", "--native does not go with --mtu"),
    ("--hosts a,b --rows nvme-4k", "nvme-4k runs only in guests"),
    ("--two-guests --rows mpi-lat", "mpi-lat runs only natively or in one guest"),
    ("--peers ceiling-write", "ceiling-write does not run here"),
    ("--targets most", "'most' is not one of"),
    ("--native --targets links", "no target is about"),
    ("--hosts a,b --congestion reno", "--hosts does not go with --congestion"),
    ("--hosts a", "is not two names"),
    ("--hosts a,-v", "is not two names"),
    ("--devices a,b", "--devices needs --hosts"),
    ("--json /no/such/file", "is not a folder that can be written"),
    ("--json /", "is not a file that can be written"),
    ("--sizes --targets", "--sizes does not go with --targets")])
def test_bad_options_are_refused(line, complaint, capsys):
    with pytest.raises(SystemExit):
        parse(line)
    assert complaint in capsys.readouterr().err


def test_a_host_with_several_devices_needs_one_named():
    links = [{"ifname": "a", "netdev": "eth0"}, {"ifname": "b", "netdev": "eth1"}, {"ifname": "ib"}]
    assert remote.choose_link(json.dumps(links), "b", "far") == links[1]
    assert remote.choose_link(json.dumps(links[1:]), "", "far") == links[1]
    with pytest.raises(HarnessError, match="far has a, b; name one with --devices"):
        remote.choose_link(json.dumps(links), "", "far")
    with pytest.raises(HarnessError, match="far has no RDMA device"):
        remote.choose_link("[]", "", "far")


SWEPT = {"lat-8": {"zwarp": runs(5, 6, 9), "tcp": []}, "lat-512": {"zwarp": runs(7)},
         "bw-64": {"tcp": runs(3)}}


def test_curves_hold_medians_by_size():
    assert plots.curves(SWEPT, latency=True) == {"zwarp": [(8, 6), (512, 7)]}
    assert plots.curves(SWEPT, latency=False) == {"tcp": [(64, 3)]}


@pytest.mark.long
def test_equal_figures_give_equal_small_plots(tmp_path):
    plots.require()
    first, second = ([path.read_bytes() for path in plots.write(tmp_path, SWEPT, "a caption")]
                     for _ in range(2))
    assert first == second and len(first) == 2 and max(map(len, first)) < 40 * KIB
