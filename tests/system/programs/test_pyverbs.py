# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""rdma-core's own test suite. pyverbs_outcomes.txt lists each test that does not pass, and why."""

import compileall
import gzip
import json
import sys
from pathlib import Path

import pytest

from harness import host
from harness.fetch import packages
from support import stock

HERE = Path(__file__).parent
RUNNER = HERE.parent / "support/pyverbs_runner.py"
SUITE = "usr/share/doc/rdma-core/tests"
FOR_ONE_VENDOR = ("test_mlx5", "test_efa", "test_cuda")
IMPORT = "test_shared_pd.SharedPDTestCase.test_imported_rc_ex_rdma_write"
# When one side of these has failed, the other waits for it for 15 s or more.
SLOW_FAILURES = [f"test_rdmacm.CMTestCase.test_rdmacm_async_{name}"
                 for name in ("udp_traffic", "traffic_external_qp")]


def unpack(root):
    """Installing the package would bring udev, and leave the suite half compressed."""
    packages.unpack("python3-pyverbs", root)
    for path in list((root / SUITE).iterdir()):
        if path.name.startswith(FOR_ONE_VENDOR):
            path.unlink()
        elif path.suffix == ".gz":
            path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
    compileall.compile_dir(root, quiet=1)


def run_suite(node, left_out):
    """Return the runner, and the outcome and message of each test by its name."""
    root = host.cached(host.CACHE / "pyverbs", unpack)
    path = [root / SUITE, (root / SUITE).parent, root / "usr/lib/python3/dist-packages"]
    gid = 3 if node.has_roce_link else 0  # the IPv4 address
    runner = node.run(["env", sys.executable, RUNNER, node.device, gid, node.netdev, *left_out],
                      env={"PYTHONPATH": ":".join(map(str, path))}, timeout=900)
    rows = [json.loads(line) for line in runner.stdout.splitlines() if line.startswith('["')]
    return runner, {name: (outcome, message) for name, outcome, message in rows}


def listed():
    """Return the outcome, and a part of the message, of each test that is not to pass."""
    found, heading = {}, None
    for line in (HERE / "pyverbs_outcomes.txt").read_text().splitlines():
        if line.startswith(" "):
            found[line.strip()] = heading
        elif line and not line.startswith("#"):
            heading = tuple(line.split(": ", 1))
    return found


def check_suite(pair, expected, left_out, passes):
    if not pair.native:
        pair.server.sysctl("vm.nr_hugepages", 8)
    runner, results = run_suite(pair.server, left_out)
    print(runner.stderr)

    def is_expected(name):
        (outcome, message), (wanted, part) = results[name], expected.get(name, ("pass", ""))
        return outcome == wanted and part in message

    surprises = [f"{name}: {results[name]}" for name in results if not is_expected(name)]
    assert not surprises, "\n".join(surprises)
    assert expected.keys() <= {*results, *left_out}
    assert len(results) + len(left_out) == 170
    assert [outcome for outcome, _ in results.values()].count("pass") >= passes


@pytest.mark.parametrize("left_out", [SLOW_FAILURES, stock.long([])], ids=["quick", "all"])
@pytest.mark.long_in_guests
def test_general_tests(pair, left_out):
    check_suite(pair, listed(), left_out, 124)


def skipped():
    return {name: entry for name, entry in listed().items() if entry[0] == "skip"}


@pytest.mark.roce(only=True)
@pytest.mark.networks("side_by_side")
def test_none_fails_on_a_roce_link(pair):
    check_suite(pair, skipped(), [], 130)


@pytest.mark.kernels()
@pytest.mark.user_level("side_by_side")
def test_user_level_engine(pair):
    """The machine may lack huge pages. Importing needs the kernel's descriptor."""
    huge = [f"test_odp.OdpTestCase.test_odp_rc_huge_{name}traffic" for name in ("", "user_addr_")]
    huge.append("test_parent_domain.ParentDomainTrafficTest.test_huge_page_traffic")
    check_suite(pair, {**skipped(), IMPORT: ("fail", "Bad file descriptor")}, huge, 127)
