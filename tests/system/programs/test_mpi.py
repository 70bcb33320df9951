# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""An MPI job of four ranks, with no way but zwarp from rank to rank."""

import re
from contextlib import contextmanager

import pytest

from harness.fetch import conda
from support import conda_builds, stock
from support.stock import MPI_TRANSPORTS

# Stands in for ssh: it shows the command, for the test to run on the other host.
REMOTE_SHELL = """#!/bin/sh
shift
echo "to run: $*" >&2
"""
FOLDERS = {"HOME": "/run", "TMPDIR": "/run"}

# In each of two rounds, a rank gets this much from each of the others, and by an all-reduce.
LARGEST_MESSAGE = 4 << 17
BYTES_FOR_A_RANK = 2 * 4 * LARGEST_MESSAGE
# And as much by a Put and by a Get.
ONE_SIDED_BYTES = 2 * 2 * LARGEST_MESSAGE


class OpenMpi4:
    """Debian's."""

    # Its one-sided calls refuse libfabric's ofi_rxm, which is what runs over RC.
    one_sided = ["ucx"]

    def __init__(self):
        self.mpirun, self.job = "mpirun.openmpi", "build/tests/programs/mpi_job"

    def command(self, transport, *placement):
        return [self.mpirun, "--allow-run-as-root", "--oversubscribe", *placement,
                "--mca", "mpi_yield_when_idle", 1, *MPI_TRANSPORTS[transport], self.job,
                *(["--one-sided"] if transport in self.one_sided else [])]

    def on_two_hosts(self, pair, transport, env):
        first, second = pair
        for node in pair:
            node.run("cat > /run/remote-shell; chmod +x /run/remote-shell",
                     input=REMOTE_SHELL.encode())
        job = first.spawn(self.command(
            transport, "--host", f"{first.ipv4}:2,{second.ipv4}:2", "--leave-session-attached",
            "--map-by", "node", "--mca", "plm_rsh_agent", "/run/remote-shell"), env=env)
        second.spawn(job.expect(r"^to run: (.*)\n", 120)[1], env=env)
        return job


class OpenMpi5(OpenMpi4):
    def __init__(self):
        prefix = conda.mpi("openmpi")
        self.mpirun = prefix / "bin/mpirun"
        self.job = conda_builds.program(prefix, "mpi_job", "-lmpi")


class Mpich:
    transports = {"ofi": ["-genv", "FI_PROVIDER", "verbs;ofi_rxm"],
                  "ucx": ["-genv", "UCX_TLS", "rc,self"]}
    one_sided = list(transports)

    def __init__(self):
        prefix = conda.mpi("mpich")
        self.mpirun = prefix / "bin/mpiexec"
        self.job = conda_builds.program(prefix, "mpi_job", "-lmpi")

    def command(self, transport, *placement):
        return [self.mpirun, *placement, "-genv", "MPIR_CVAR_CH4_NETMOD", transport,
                "-genv", "MPIR_CVAR_NOLOCAL", 1, *self.transports[transport], self.job,
                "--one-sided"]

    def on_two_hosts(self, pair, transport, env):
        first, second = pair
        # With -genvnone, each host keeps its own folder for the counters.
        job = first.spawn(self.command(
            transport, "-hosts", f"{first.ipv4}:2,{second.ipv4}:2", "-launcher", "manual",
            "-localhost", first.ipv4, "-genvnone"), env=env)
        job.expect("^HYDRA_LAUNCH_END")
        for node, proxy in zip(pair, re.findall(r"(?m)^HYDRA_LAUNCH: (.*)", job.stdout)):
            node.spawn(proxy, env=env)
        return job


@contextmanager
def carrying(node, ranks, mpi, transport):
    least = BYTES_FOR_A_RANK + (ONE_SIDED_BYTES if transport in mpi.one_sided else 0)
    with stock.placing([node], ranks * least):
        yield


def expect_four_ranks(job):
    assert sorted(re.findall(r"rank (\d) of 4 verified", job.wait(300).stdout)) == list("0123")
    assert "zwarp:" not in job.stderr


def each_mpi(usual=None):
    """Give a test the parameters make_mpi and transport."""
    return pytest.mark.parametrize("make_mpi, transport", [
        pytest.param(mpi, transport, id=f"{name}-{transport}",
                     marks=() if (mpi, transport) == usual else mark)
        for name, mpi, mark in [("debian", OpenMpi4, pytest.mark.long),
                                ("conda_openmpi", OpenMpi5, pytest.mark.matrix),
                                ("conda_mpich", Mpich, pytest.mark.matrix)]
        for transport in MPI_TRANSPORTS])


@pytest.mark.kernels()
@stock.both_engines
@each_mpi(usual=(OpenMpi4, "ofi"))
def test_one_host(pair, make_mpi, transport):
    node, mpi = pair.server, make_mpi()
    if transport == "ofi":
        stock.give_libfabric_an_interface(node)
    with carrying(node, 4, mpi, transport):
        expect_four_ranks(node.spawn(mpi.command(transport, "-n", 4), env=FOLDERS))


@pytest.mark.kernels()
@pytest.mark.user_level("namespaces")
@each_mpi()
def test_two_namespaces(pair, make_mpi, transport):
    """Ranks take every device as a rail, which neither lo nor a container's link can be."""
    mpi = make_mpi()
    for node in pair:
        node.ip("link add near type veth peer far", "address add fe80::1/64 dev near nodad",
                "link set near up", "link set far up")
    stock.make_hosts(pair)
    with carrying(pair.server, 2, mpi, transport), carrying(pair.client, 2, mpi, transport):
        expect_four_ranks(mpi.on_two_hosts(pair, transport, FOLDERS))


@pytest.mark.roce(only=True)
@pytest.mark.networks("side_by_side")
@pytest.mark.parametrize("transport", MPI_TRANSPORTS)
def test_one_guest(pair, transport):
    mpi = OpenMpi4()
    with stock.placing(pair, 4 * BYTES_FOR_A_RANK):
        expect_four_ranks(pair.server.spawn(mpi.command(transport, "-n", 4), env=FOLDERS))


@pytest.mark.long
@pytest.mark.roce
@pytest.mark.networks("two_guests")
@pytest.mark.parametrize("transport", MPI_TRANSPORTS)
def test_two_guests(pair, transport):
    mpi = OpenMpi4()
    refuses = transport == "ucx" and not pair.server.has_roce_link
    env = {**FOLDERS, **(stock.AS_INFINIBAND if refuses else {})}
    pair.client.sysctl("kernel.hostname", "second-guest")
    with carrying(pair.server, 2, mpi, transport), carrying(pair.client, 2, mpi, transport):
        expect_four_ranks(mpi.on_two_hosts(pair, transport, env))
