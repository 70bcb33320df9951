# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Workloads that time CRC32c alone: the module's in a guest, and the user-level engine's here."""

from dataclasses import dataclass
from typing import Optional

from .. import build, host
from ..fetch import packages
from ..fetch.kernels import Kernel
from .peers import Peer
from .turn import Sample, Turn, Workload

_PROGRAM = "build/tests/speed/crc_speed"


@dataclass(frozen=True)
class InKernel(Workload):
    """Loads a module that is built from zwarp's own CRC files, and times them."""

    needs_guest = True

    def suits(self, peer: Peer) -> bool:
        return peer.driver == "zwarp"

    def prepare(self, kernel: Optional[Kernel]) -> None:
        assert kernel
        build.make("crc-timer", *build.for_kernel(kernel))

    def measure(self, turn: Turn) -> Sample:
        guest = turn.pair.client.guest
        guest.run(["insmod", host.BUILD / f"crc-timer/{guest.kernel.release}/crc_timer.ko",
                   f"size={self.size}"])
        rate = int(guest.read("/sys/module/crc_timer/parameters/bytes_per_second"))
        guest.run(["rmmod", "crc_timer"])
        return self.flow(rate)


@dataclass(frozen=True)
class Native(Workload):
    """Runs on this machine, also while the other rows run in a guest."""

    needs = packages.ISA_L

    def suits(self, peer: Peer) -> bool:
        return peer.driver == "zwarp" or peer.kind == "isa-l"

    def prepare(self, kernel: Optional[Kernel]) -> None:
        build.make(_PROGRAM)

    def measure(self, turn: Turn) -> Sample:
        return self.flow(float(host.output([host.REPO / _PROGRAM,
                                            turn.peer.driver or turn.peer.kind, self.size])))
