# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A workload that sets up connections through rdma_cm (tests/speed/connect_speed.cpp)."""

from dataclasses import dataclass
from typing import Optional

from .. import build
from ..fetch.kernels import Kernel
from ..host import Argument
from .peers import Peer
from .turn import Sample, Turn, Workload

_PROGRAM = "build/tests/speed/connect_speed"


@dataclass(frozen=True)
class SetUp(Workload):
    """The figure is the whole time over the count. Every connection stays until the end."""

    at_once: int
    until: str  # "established" at both ends, or "echoed"
    count: int = 1000

    needs_guest = True

    def suits(self, peer: Peer) -> bool:
        return peer.kind == "rdma" and not peer.by_hand

    def prepare(self, kernel: Optional[Kernel]) -> None:
        build.make(_PROGRAM)

    def measure(self, turn: Turn) -> Sample:
        port = next(turn.ports)
        serve: list[Argument] = [_PROGRAM, turn.pair.server.ipv4, port, self.count]
        ends = turn.pair.converse(serve, [*serve, self.at_once, self.until], port, timeout=600)
        return Sample(max(float(end.stdout) for end in ends) * 1e6 / self.count)
