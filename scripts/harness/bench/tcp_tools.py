# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The programs that measure plain TCP: qperf, sockperf, libfabric's ping-pong and a bare stream."""

from contextlib import contextmanager
from typing import Iterator, Sequence

from ..guest.network import Pair
from ..guest.process import Process
from ..host import Argument
from . import cpu_load
from .peers import Peer

BARE_STREAM = "build/tests/speed/bare_stream"
_SOCKPERF_SMALLEST = 14
STREAM_STARTS = r"^tcp_bw:"


@contextmanager
def _running(pair: Pair, port: int, server: Sequence[Argument],
             client: Sequence[Argument]) -> Iterator[tuple[Process, Process]]:
    """Yield the server and the client. These servers never end by themselves."""
    with pair.server.running(server) as listener:
        pair.server.wait_for_listener(port, listener)
        with pair.client.running(client) as caller:
            yield listener, caller


@contextmanager
def stream(pair: Pair, port: int, seconds: int, size: int,
           wrapper: Sequence[str] = ()) -> Iterator[tuple[Process, Process]]:
    common: list[Argument] = [*wrapper, "qperf", "-lp", port]
    with _running(pair, port, common, [*cpu_load.LINE_BY_LINE, *common, pair.server.ipv4,
                                       "-t", seconds, "-m", size, "-uu", "tcp_bw"]) as programs:
        yield programs


def bytes_per_second(client: Process) -> float:
    return float(client.wait(120).expect(r"bw\s*=\s*(\d+) bytes/sec")[1])


def bare_bytes_per_second(pair: Pair, port: int, seconds: int, peer: Peer) -> float:
    receive: list[Argument] = [BARE_STREAM, pair.server.ipv4, port, "crc" if peer.sums else "plain"]
    send = [*receive, "splice" if peer.splices else "write", seconds]
    return float(pair.converse(receive, send, port)[1].stdout)


def one_way_microseconds(pair: Pair, port: int, seconds: int, size: int, percentile: int,
                         spin: bool) -> float:
    common: list[Argument] = ["--tcp", *(["--nonblocked"] if spin else []), "-i", pair.server.ipv4,
                              "-p", port, "-m", max(size, _SOCKPERF_SMALLEST)]
    with _running(pair, port, ["sockperf", "server", *common],
                  ["sockperf", "ping-pong", *common, "-t", seconds]) as (_, client):
        return float(client.wait(120).expect(rf"percentile {percentile}\.000 =\s*([\d.]+)")[1])


def libfabric_one_way_microseconds(pair: Pair, port: int, seconds: int, size: int) -> float:
    """Its only tool is a ping-pong of Sends, so one message is under way at a time."""
    trips = seconds * (1000 if size > 1000 else 20000)
    common: list[Argument] = ["fi_pingpong", "-p", "tcp", "-e", "msg", "-S", size, "-I", trips]
    client = pair.converse([*common, "-B", port], [*common, "-P", port, pair.server.ipv4], port)[1]
    return float(client.expect(r"([\d.]+) +[\d.]+$")[1])
