# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/bench: its arithmetic, and that every peer runs. Speeds are not judged here."""

import re
import subprocess

import pytest

from harness import bench, host, kernel_source, workloads

PEERS = ["zwarp", "zwarp-crc", "siw", "siw-gso", "rxe", "tcp"]


def test_table_has_median_spread_and_ratio():
    text = bench.table(workloads.ALL["write-bw"], {"a": [90, 300, 100], "b": [50], "c": []})

    assert [line.split() for line in text.splitlines()[1:]] == [
        ["a", "100.0", "90.0", "300.0", "210%", "1.00"],
        ["b", "50.0", "50.0", "50.0", "0%", "2.00"],
        ["c", "failed"]]


def expect_figures(rows, peers, *options):
    done = subprocess.run([host.REPO / "scripts/bench", "--rounds", "1", "--seconds", "1",
                           "--rows", ",".join(rows), "--peers", ",".join(peers), *options],
                          capture_output=True, text=True, timeout=900)

    assert done.returncode == 0, done.stderr
    medians = re.findall(r"(?m)^  (\S+) +(\d+\.\d)", done.stdout)
    assert [peer for peer, median in medians if float(median) > 0] == peers * len(rows)


@pytest.mark.kernels(kernel_source.SERIES)
@pytest.mark.parametrize("rows, peers", [
    (["write-64k"], ["zwarp", "tcp"]),
    pytest.param(list(workloads.ALL), PEERS, marks=pytest.mark.long)], ids=["some", "all"])
def test_every_peer_gives_a_figure(kernel, rows, peers):
    expect_figures(rows, peers)


@pytest.mark.parametrize("rows, peers", [
    (["write-64k"], ["zwarp-crc"]),
    pytest.param(list(workloads.ALL), ["zwarp", "tcp", "libfabric"], marks=pytest.mark.long)],
    ids=["some", "all"])
def test_native_peers_give_figures(rows, peers):
    expect_figures(rows, peers, "--native")
