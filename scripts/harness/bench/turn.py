# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What a workload is given, and what it gives back."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import ClassVar, Iterator, Mapping, Optional

from ..fetch import packages
from ..fetch.kernels import Kernel
from ..guest.network import Pair
from .peers import Peer

KIB = 1 << 10
MIB = 1 << 20


@dataclass
class Turn:
    """One peer's share of a round."""

    pair: Pair
    peer: Peer
    seconds: int
    ports: Iterator[int]
    slow: bool  # whether to give it shorter queues and fewer round trips
    perftest_env: Mapping[str, str]
    undo: ExitStack = field(default_factory=ExitStack)  # closed when the turn ends
    disk: str = ""  # once one is connected


@dataclass(frozen=True)
class Sample:
    """One run. Its figure is in the workload's unit."""

    figure: float
    cpu_ns_per_byte: Optional[float] = None
    cpu_us_per_message: Optional[float] = None
    bulk_mib_per_second: Optional[float] = None  # of a flow that ran beside it
    sender_ps_per_byte: Optional[float] = None
    receiver_ps_per_byte: Optional[float] = None


@dataclass(frozen=True)
class Workload(ABC):
    title: str
    size: int
    unit: str

    needs_guest: ClassVar[bool] = False
    needs_one_machine: ClassVar[bool] = False
    needs: ClassVar[packages.Needs] = {}

    @property
    def is_latency(self) -> bool:
        return self.unit == "us"

    @property
    def lower_is_better(self) -> bool:
        return self.unit in ("us", "ps/B")

    @abstractmethod
    def suits(self, peer: Peer) -> bool:
        """Return whether the peer can do this work at all."""

    def prepare(self, kernel: Optional[Kernel]) -> None:
        """Do any building, so that a failure costs no boot."""

    @abstractmethod
    def measure(self, turn: Turn) -> Sample:
        """Run once, or raise CommandFailed."""

    def flow(self, bytes_per_second: float, busy_cpus: Optional[float] = None) -> Sample:
        """Return the sample of a stream of this workload's messages."""
        messages = bytes_per_second / self.size
        figure = bytes_per_second / MIB if self.unit == "MiB/s" else messages / 1000
        if busy_cpus is None or not messages:
            return Sample(figure)
        return Sample(figure, busy_cpus * 1e9 / bytes_per_second, busy_cpus * 1e6 / messages)
