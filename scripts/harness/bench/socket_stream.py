# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Running tests/sockets/speed.cpp, and its stream of blocking sends as a workload."""

from dataclasses import dataclass
from typing import Optional, Sequence

from .. import build
from ..fetch.kernels import Kernel
from ..guest import drivers, sandbox
from ..guest.network import Pair
from .peers import Peer
from .turn import Sample, Turn, Workload

PROGRAM = "build/tests/sockets/speed"


def on_layer(engine: str) -> list[str]:
    return [sandbox.COMMAND, "run", "--engine", engine, "--sockets", "--"]


def messages_per_second(pair: Pair, launcher: Sequence[str], interface: str, port: int,
                        milliseconds: int, rows: Sequence[str]) -> dict[str, float]:
    """Of a row that is named twice, the second run counts."""
    server, client = ([*launcher, PROGRAM, role, interface, pair.server.ipv4, str(port),
                       str(milliseconds), *rows] for role in ("server", "client"))
    report = pair.converse(server, client, port, 120 + len(rows) * milliseconds / 1000)[1].stdout
    return {row: int(messages) / float(elapsed)
            for row, messages, elapsed in map(str.split, report.splitlines())}


@dataclass(frozen=True)
class Sends(Workload):
    """On the module. scripts/bench --sockets also has the user-level engine."""

    needs_guest = True

    def suits(self, peer: Peer) -> bool:
        return peer.kind == "tcp" or peer.driver in drivers.OWN and not peer.by_hand

    def prepare(self, kernel: Optional[Kernel]) -> None:
        build.make("user", PROGRAM)

    def measure(self, turn: Turn) -> Sample:
        launcher = on_layer("kernel") if turn.peer.driver else []
        row = f"bw-{self.size}"
        # The first half warms up: an emulator translates each process's code anew.
        rates = messages_per_second(turn.pair, launcher, "blocking", next(turn.ports),
                                    turn.seconds * 500, [row, row])
        return self.flow(rates[row] * self.size)
