# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Workloads that run UCX, and Open MPI on it: over an RDMA device, or over UCX's own TCP."""

from dataclasses import dataclass
from typing import Optional

from .. import build
from ..fetch.kernels import Kernel
from ..guest import drivers
from ..guest.network import Node
from ..host import Argument
from .peers import Peer
from .turn import MIB, Sample, Turn, Workload

_MPI_PROGRAM = "build/tests/speed/mpi_speed"
# Debian turns Open MPI's UCX off. With no other component, it has nothing to fall back on.
_MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ucx",
           "--mca", "btl", "self", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]


def _with_transport(peer: Peer, node: Node) -> list[str]:
    """Return the words before a program that leave UCX only this node's device."""
    if peer.kind == "tcp":
        return ["env", "UCX_TLS=tcp,self", f"UCX_NET_DEVICES={node.netdev}"]
    # UCX refuses an iWARP device.
    return ["env", "UCX_TLS=rc,self", f"UCX_NET_DEVICES={node.device}:1",
            *([] if node.native else ["ZWARP_TRANSPORT=ib"])]


@dataclass(frozen=True)
class _OnUcx(Workload):
    def suits(self, peer: Peer) -> bool:
        """UCX has its own way to connect, so a peer that differs only in that is left out."""
        return peer.kind == "tcp" or (peer.kind == "rdma" and peer.driver in ("", *drivers.OWN)
                                      and not peer.by_hand)


@dataclass(frozen=True)
class Tagged(_OnUcx):
    """ucx_perftest takes only a count of messages."""

    needs = {"ucx-utils": "ucx_perftest"}

    def measure(self, turn: Turn) -> Sample:
        pair, port = turn.pair, next(turn.ports)
        count = turn.seconds * (30000 if self.is_latency else 3000) // (1 if pair.native else 10)
        server, client = ([*_with_transport(turn.peer, node), "ucx_perftest", "-f", "-p", str(port),
                           "-t", "tag_lat" if self.is_latency else "tag_bw", "-s", str(self.size),
                           "-n", str(count), "-w", str(count // 10)] for node in pair)
        caller = pair.converse(server, [*client, pair.server.ipv4], port)[1]
        figures = caller.expect(rf"^ +{count}((?: +[\d.]+){{7}})$")[1].split()
        # The median latency, and the overall bandwidth.
        return Sample(float(figures[0])) if self.is_latency else self.flow(float(figures[4]) * MIB)


@dataclass(frozen=True)
class Mpi(_OnUcx):
    """One rank on each node (tests/speed/mpi_speed.cpp)."""

    operation: str

    needs_one_machine = True
    needs = {"openmpi-bin": "mpirun.openmpi", "libopenmpi-dev": "mpicc.openmpi"}

    def prepare(self, kernel: Optional[Kernel]) -> None:
        build.make(_MPI_PROGRAM)

    def measure(self, turn: Turn) -> Sample:
        def rank(node: Node) -> list[Argument]:
            return ["-n", 1, *_with_transport(turn.peer, node), _MPI_PROGRAM, self.operation,
                    self.size, turn.seconds]

        server, client = turn.pair
        job = server.run([*_MPIRUN, *rank(server), ":", *rank(client)], timeout=120 + turn.seconds,
                         env={"HOME": "/run", "TMPDIR": "/run"})
        return Sample(float(job.expect(r"^median ([\d.]+) us$")[1]))
