# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the benchmark measures, over RDMA and over plain TCP."""

from dataclasses import dataclass

from . import perftest
from .guest import Command
from .host import Argument
from .network import Pair
from .sandbox import Sandbox

_MIB = 1 << 20
_ROUND_TRIPS = 2000
_NATIVE_ROUND_TRIPS = 20000
_SOCKPERF_SMALLEST = 14


@dataclass(frozen=True)
class Workload:
    title: str
    tool: str
    size: int
    unit: str

    @property
    def is_latency(self) -> bool:
        return self.unit == "us"

    def over_rdma(self, pair: Pair, port: int, seconds: int) -> float:
        if self.is_latency:
            trips = _NATIVE_ROUND_TRIPS if isinstance(pair.server.guest, Sandbox) else _ROUND_TRIPS
            client = perftest.run(pair, self.tool, ["-s", self.size, "-n", trips], port=port)
            return perftest.rows(client)[0].median_microseconds
        # A slow driver would need far longer than the run itself to drain 128 MiB.
        depth = 16 if self.size >= _MIB else 128
        client = perftest.run(pair, self.tool, ["-s", self.size, "-D", seconds, "-t", depth],
                              port=port)
        row = perftest.rows(client)[0]
        return row.mib_per_second if self.unit == "MiB/s" else row.million_per_second * 1000

    def over_tcp(self, pair: Pair, port: int, seconds: int) -> float:
        if self.is_latency:
            # perftest reports a whole round trip for Read, and half of one otherwise.
            return _tcp_latency(pair, port, seconds) * (2 if self.tool == "ib_read_lat" else 1)
        rate = _tcp_bytes_per_second(pair, port, seconds, self.size)
        return rate / _MIB if self.unit == "MiB/s" else rate / self.size / 1000

    def over_libfabric(self, pair: Pair, port: int, seconds: int) -> float:
        """Its only tool is a ping-pong of Sends, so one message is under way at a time."""
        trips = seconds * (1000 if self.size > 1000 else _NATIVE_ROUND_TRIPS)
        common: list[Argument] = ["fi_pingpong", "-p", "tcp", "-e", "msg", "-S", self.size,
                                  "-I", trips]
        client = pair.converse([*common, "-B", port], [*common, "-P", port, pair.server.ipv4],
                               port)[1]
        one_way = float(client.expect(r"([\d.]+) +[\d.]+$")[1])
        if self.is_latency:
            return one_way * (2 if self.tool == "ib_read_lat" else 1)
        return 1e6 / one_way * (self.size / _MIB if self.unit == "MiB/s" else 1 / 1000)


ALL = {
    "write-bw": Workload("1 MiB Write", "ib_write_bw", _MIB, "MiB/s"),
    "send-bw": Workload("1 MiB Send", "ib_send_bw", _MIB, "MiB/s"),
    "read-bw": Workload("1 MiB Read", "ib_read_bw", _MIB, "MiB/s"),
    "write-64k": Workload("64 KiB Write", "ib_write_bw", 1 << 16, "MiB/s"),
    "write-rate": Workload("64-byte Write", "ib_write_bw", 64, "thousand/s"),
    "write-lat": Workload("8-byte Write", "ib_write_lat", 8, "us"),
    "send-lat": Workload("8-byte Send", "ib_send_lat", 8, "us"),
    "read-lat": Workload("8-byte Read", "ib_read_lat", 8, "us"),
}


def _tcp_bytes_per_second(pair: Pair, port: int, seconds: int, size: int) -> float:
    common: list[Argument] = ["qperf", "-lp", port]
    return _figure(pair, port, common,
                   [*common, pair.server.ipv4, "-t", seconds, "-m", size, "-uu", "tcp_bw"],
                   r"bw\s*=\s*(\d+) bytes/sec")


def _tcp_latency(pair: Pair, port: int, seconds: int) -> float:
    """Both ends spin, as perftest's do."""
    common: list[Argument] = ["--tcp", "--nonblocked", "-i", pair.server.ipv4, "-p", port]
    return _figure(pair, port, ["sockperf", "server", *common],
                   ["sockperf", "ping-pong", *common, "-t", seconds, "-m", _SOCKPERF_SMALLEST],
                   r"percentile 50\.000 =\s*([\d.]+)")


def _figure(pair: Pair, port: int, server: Command, client: Command, pattern: str) -> float:
    """These servers never end by themselves."""
    listener = pair.server.spawn(server)
    pair.server.wait_for_listener(port, listener)
    found = pair.client.run(client, timeout=120).expect(pattern)
    listener.kill()
    listener.wait(check=False)
    return float(found[1])
