# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A workload that finds what a byte costs each end, from a stream whose programs do not spin."""

import time
from contextlib import suppress
from dataclasses import dataclass

from ..guest.network import Node, Pair
from ..guest.process import CommandFailed, Process
from . import cpu_load, traffic
from .peers import Peer
from .turn import Sample, Turn, Workload

_TICKS_A_SECOND = 100  # in /proc, whatever the kernel's own rate
_SETTLING_SECONDS = 0.3
# perftest waits for events only in a counted run. This one is stopped long before its end.
_MESSAGES = 5_000_000


def session_ticks(stat: str, session: int) -> int:
    """Return the CPU time in a /proc/PID/stat, with all its threads', if it is of that session."""
    fields = stat.rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12]) if int(fields[3]) == session else 0


def _program_ticks(node: Node, program: Process) -> int:
    """With its children, since qperf's server forks."""
    ticks = 0
    for pid in filter(str.isdecimal, node.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += session_ticks(node.read(f"/proc/{pid}/stat"), program.pid)
    return ticks


def _ticks(pair: Pair, programs: tuple[Process, Process]) -> list[int]:
    """Return the server's and the client's, or their sum if they share the kernel's workers."""
    if pair.native:
        return [_program_ticks(node, program) for node, program in zip(pair, programs)]
    return [cpu_load.parse(guest.read("/proc/stat")).busy for guest in pair.guests]


def _bytes(pair: Pair) -> int:
    # Loopback counts each byte as sent and as received.
    return pair.client.link_bytes() // (2 if pair.native else 1)


@dataclass(frozen=True)
class SleepingStream(Workload):
    """The figure is the CPU time of both ends. ib_write_bw cannot wait for events."""

    tool: str

    def suits(self, peer: Peer) -> bool:
        return peer.kind in ("rdma", "tcp")

    def measure(self, turn: Turn) -> Sample:
        pair = turn.pair
        with traffic.endless_stream(turn, self.tool, ["-e", "-Q", 1, "-n", _MESSAGES,
                                                      "--noPeak"]) as programs:
            time.sleep(_SETTLING_SECONDS)
            before, carried = _ticks(pair, programs), _bytes(pair)
            time.sleep(turn.seconds)
            after, carried = _ticks(pair, programs), _bytes(pair) - carried
        if carried < self.size:
            raise CommandFailed(f"{pair.client.netdev} counted only {carried} bytes")

        costs = [(end - start) * 1e12 / _TICKS_A_SECOND / carried
                 for start, end in zip(before, after)]
        if len(costs) == 1:
            return Sample(costs[0])
        server_sends = turn.peer.kind == "rdma" and self.tool == "ib_read_bw"
        sender, receiver = costs if server_sends else reversed(costs)
        return Sample(sender + receiver, sender_ps_per_byte=sender, receiver_ps_per_byte=receiver)
