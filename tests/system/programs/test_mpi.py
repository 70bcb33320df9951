# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""An Open MPI job of four ranks, with no way but zwarp from rank to rank."""

import re

import pytest

from support import stock
from support.stock import MPI_TRANSPORTS

pytestmark = pytest.mark.networks("two_guests")

# Stands in for ssh: it shows the command, for the test to run in the other guest.
REMOTE_SHELL = """#!/bin/sh
shift
echo "to run: $*" >&2
"""

# Each rank gets the largest message from each of the others, and an all-reduce of that size.
BYTES_FOR_A_GUEST = 2 * 4 * (4 << 17)


def expect_four_ranks(job):
    assert sorted(re.findall(r"rank (\d) of 4 verified", job.stdout)) == list("0123")


@pytest.mark.kernels()
@stock.both_engines
def test_four_ranks_on_one_host(pair):
    node = pair.server
    stock.give_libfabric_an_interface(node)
    with stock.placing([node], 2 * BYTES_FOR_A_GUEST):
        expect_four_ranks(node.run(
            ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 4,
             "--mca", "mpi_yield_when_idle", 1, *MPI_TRANSPORTS["ofi"],
             "build/tests/programs/mpi_job"],
            env={"HOME": "/run", "TMPDIR": "/run"}, timeout=300))


@pytest.mark.long
@pytest.mark.parametrize("transport", MPI_TRANSPORTS)
def test_four_ranks(pair, transport):
    first, second = pair
    # Open MPI tells hosts apart by name.
    second.sysctl("kernel.hostname", "second-guest")
    for node in pair:
        node.run("cat > /run/remote-shell; chmod +x /run/remote-shell", input=REMOTE_SHELL.encode())

    with stock.placing([first], BYTES_FOR_A_GUEST), stock.placing([second], BYTES_FOR_A_GUEST):
        job = first.spawn(
            ["mpirun.openmpi", "--allow-run-as-root", "--host", f"{first.ipv4}:2,{second.ipv4}:2",
             "--leave-session-attached", "--mca", "plm_rsh_agent", "/run/remote-shell",
             "--mca", "mpi_yield_when_idle", 1, *MPI_TRANSPORTS[transport],
             "build/tests/programs/mpi_job"], env={"HOME": "/run"})
        second.spawn(job.expect(r"^to run: (.*)\n", 120)[1], env={"HOME": "/run"}).wait(300)
        expect_four_ranks(job.wait())
