# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Workloads that move messages between two programs: streams and ping-pongs."""

import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

from ..guest.process import CommandFailed, Process
from ..host import Argument
from . import cpu_load, perftest, tcp_tools
from .peers import Peer
from .turn import KIB, MIB, Sample, Turn, Workload

_ROUND_TRIPS = 2000
_NATIVE_ROUND_TRIPS = 20000
# Emulated siw and rxe need several milliseconds for a round trip of 64 KiB.
_SLOW_PING_PONG_BYTES = 4 * MIB
_TRIPS_BESIDE_BULK = 1000
# On two CPUs, a bulk flow's spinning programs would otherwise make every tail a time slice.
_GIVE_WAY = ("chrt", "--idle", "0")
_UNTIL_STOPPED = 600
# perftest's default, and the fewest messages that it will send.
_DEPTH = 128
_FEWEST = 5


def queue(size: int, slow: bool) -> tuple[int, int]:
    """Return the QP's depth, and the seconds to leave unmeasured at both ends of the run.

    perftest does not count what is under way when its time is up. So the queue holds only what a
    peer sends in a few hundredths of a second. If it cannot be that short, it is full at the
    start too.
    """
    allowance = 256 * KIB if slow else 16 * MIB
    depth = min(max(allowance // size, 2), _DEPTH)
    return depth, int(depth * size > allowance)


def _perftest_env(turn: Turn, tool: str) -> dict[str, str]:
    env = dict(turn.perftest_env)
    if turn.peer.by_hand and tool == "ib_send_bw" and turn.peer.driver != "zwarp_roce":
        # On iWARP its server Writes credits, which only rdma_cm leaves its QP able to do.
        env["ZWARP_TRANSPORT"] = "ib"
    return env


def _perftest(turn: Turn, tool: str, arguments: Sequence[Argument], **options: Any) -> perftest.Row:
    return perftest.rows(perftest.run(turn.pair, tool, arguments, port=next(turn.ports),
                                      rdma_cm=not turn.peer.by_hand, env=_perftest_env(turn, tool),
                                      **options))[0]


@dataclass(frozen=True)
class Stream(Workload):
    tool: str = "ib_write_bw"
    on_demand: bool = False

    def suits(self, peer: Peer) -> bool:
        if self.on_demand:
            return peer.kind == "rdma" and not peer.driver.startswith(("siw", "rxe"))
        return peer.kind in ("rdma", "tcp", "libfabric") or (
            peer.kind == "ceiling" and self.size == MIB)

    def measure(self, turn: Turn) -> Sample:
        pair, seconds = turn.pair, turn.seconds
        if turn.peer.kind == "ceiling":
            return self.flow(tcp_tools.bare_bytes_per_second(pair, next(turn.ports), seconds,
                                                             turn.peer))
        if turn.peer.kind == "libfabric":
            return self.flow(self.size * 1e6 / tcp_tools.libfabric_one_way_microseconds(
                pair, next(turn.ports), seconds, self.size))
        if turn.peer.kind == "tcp":
            meter = cpu_load.Meter(pair, tcp_tools.STREAM_STARTS, seconds)
            with tcp_tools.stream(pair, next(turn.ports), seconds, self.size) as (_, client):
                meter.watch(client)
                return self.flow(tcp_tools.bytes_per_second(client), meter.busy_cpus)

        depth, margin = queue(self.size, turn.slow)
        meter = cpu_load.Meter(pair, perftest.RUN_STARTS, seconds, margin)
        row = _perftest(turn, self.tool, ["-s", self.size, "-t", depth,
                                          "-D", seconds + 2 * margin, "-f", margin,
                                          *(["--odp"] if self.on_demand else [])],
                        watch=meter.watch)
        # Each column has too few digits at one end of the range of sizes.
        rate = (row.mib_per_second * MIB if self.unit == "MiB/s" and self.size > KIB
                else row.million_per_second * 1e6 * self.size)
        return self.flow(rate, meter.busy_cpus)


@dataclass(frozen=True)
class ManyStreams(Workload):
    """Writes on many QPs. Their queues hold seconds of work, so a run is counted and not timed."""

    qps: int

    def suits(self, peer: Peer) -> bool:
        return peer.kind == "rdma"

    def messages_each(self, seconds: int, slow: bool) -> int:
        total, fewest = (32 * MIB, _FEWEST) if slow else (1024 * MIB, _DEPTH)
        return max(seconds * total // (self.size * self.qps), fewest)

    def measure(self, turn: Turn) -> Sample:
        count = self.messages_each(turn.seconds, turn.slow)
        # Its search for the peak takes time in the square of the count.
        row = _perftest(turn, "ib_write_bw", ["-s", self.size, "-q", self.qps, "-n", count,
                                              "-t", min(count, _DEPTH), "--noPeak"], timeout=300)
        return self.flow(row.mib_per_second * MIB)


@dataclass(frozen=True)
class PingPong(Workload):
    """Its ends spin, but for tcp-blocking's. So its CPU time would say nothing new."""

    tool: str = "ib_write_lat"

    def suits(self, peer: Peer) -> bool:
        return peer.kind in ("rdma", "tcp", "tcp-blocking", "libfabric")

    def measure(self, turn: Turn) -> Sample:
        if turn.peer.kind == "rdma":
            trips = _NATIVE_ROUND_TRIPS if turn.pair.native and self.size < KIB else _ROUND_TRIPS
            if turn.slow:
                trips = min(trips, _SLOW_PING_PONG_BYTES // self.size)
            row = _perftest(turn, self.tool, ["-s", self.size, "-n", trips])
            return Sample(row.median_microseconds)

        run = turn.pair, next(turn.ports), turn.seconds, self.size
        if turn.peer.kind == "libfabric":
            one_way = tcp_tools.libfabric_one_way_microseconds(*run)
        else:
            one_way = tcp_tools.one_way_microseconds(*run, 50, spin=turn.peer.kind == "tcp")
        # perftest reports a whole round trip for Read, and half of one otherwise.
        return Sample(one_way * (2 if self.tool == "ib_read_lat" else 1))


@dataclass(frozen=True)
class BesideBulk(Workload):
    """The 99th percentile of a ping-pong that sleeps, beside a stream of 1 MiB messages."""

    tool: str = "ib_send_lat"

    def suits(self, peer: Peer) -> bool:
        return peer.kind == "rdma" or peer.kind == "tcp" and self.tool == "ib_send_lat"

    def measure(self, turn: Turn) -> Sample:
        with endless_stream(turn, "ib_write_bw", ["-D", _UNTIL_STOPPED], _GIVE_WAY):
            carried, start = turn.pair.client.link_bytes(), time.monotonic()
            if turn.peer.kind == "tcp":
                tail = tcp_tools.one_way_microseconds(turn.pair, next(turn.ports), turn.seconds,
                                                      self.size, percentile=99, spin=False)
            else:
                tail = _perftest(turn, self.tool, ["-s", self.size, "-e", "-n",
                                                   _TRIPS_BESIDE_BULK]).tail_microseconds
            rate = (turn.pair.client.link_bytes() - carried) / (time.monotonic() - start)
        return Sample(tail, bulk_mib_per_second=rate / MIB)


@contextmanager
def endless_stream(turn: Turn, tool: str, arguments: Sequence[Argument],
                   wrapper: Sequence[str] = ()) -> Iterator[tuple[Process, Process]]:
    """Yield the server and the client of 1 MiB messages. TCP needs no tool or arguments."""
    pair, port = turn.pair, next(turn.ports)
    with ExitStack() as stack:
        if turn.peer.kind == "tcp":
            server, client = stack.enter_context(
                tcp_tools.stream(pair, port, _UNTIL_STOPPED, MIB, wrapper))
            client.expect(tcp_tools.STREAM_STARTS)
        else:
            env, depth = _perftest_env(turn, tool), queue(MIB, turn.slow)[0]
            serve, call = perftest.commands(pair, tool, ["-s", MIB, "-t", depth, *arguments], port,
                                            not turn.peer.by_hand)
            server = stack.enter_context(pair.server.running([*wrapper, *serve], env=env))
            pair.server.wait_for_listener(port, server)
            client = stack.enter_context(
                pair.client.running([*wrapper, *cpu_load.LINE_BY_LINE, *call], env=env))
            client.expect(perftest.RUN_STARTS)
        yield server, client
        if client.status is not None:
            raise CommandFailed(f"the stream ended too soon: {client}")
