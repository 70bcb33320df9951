# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The rows that the benchmark can measure."""

from . import crc_speed, nvme, socket_stream, ucx
from .connections import SetUp
from .cpu_cost import SleepingStream
from .traffic import BesideBulk, ManyStreams, PingPong, Stream
from .turn import KIB, MIB, Workload

BASIC: dict[str, Workload] = {
    "write-bw": Stream("1 MiB Write", MIB, "MiB/s"),
    "send-bw": Stream("1 MiB Send", MIB, "MiB/s", "ib_send_bw"),
    "read-bw": Stream("1 MiB Read", MIB, "MiB/s", "ib_read_bw"),
    "write-64k": Stream("64 KiB Write", 64 * KIB, "MiB/s"),
    "write-rate": Stream("64-byte Write", 64, "thousand/s"),
    "write-lat": PingPong("8-byte Write", 8, "us"),
    "send-lat": PingPong("8-byte Send", 8, "us", "ib_send_lat"),
    "read-lat": PingPong("8-byte Read", 8, "us", "ib_read_lat"),
}
CPU: dict[str, Workload] = {
    "send-cpu": SleepingStream("CPU time of 1 MiB Sends", MIB, "ps/B", "ib_send_bw"),
    "read-cpu": SleepingStream("CPU time of 1 MiB Reads", MIB, "ps/B", "ib_read_bw"),
}
ON_UCX: dict[str, Workload] = {
    "ucx-lat": ucx.Tagged("UCX tag_lat, 8 bytes", 8, "us"),
    "ucx-bw": ucx.Tagged("UCX tag_bw, 1 MiB", MIB, "MiB/s"),
    "mpi-lat": ucx.Mpi("MPI ping-pong, 8 bytes", 8, "us", "ping-pong"),
    "mpi-allreduce": ucx.Mpi("MPI all-reduce, 1 MiB", MIB, "us", "all-reduce"),
}
ALL: dict[str, Workload] = {
    **BASIC,
    **CPU,
    **ON_UCX,
    "write-64k-lat": PingPong("Lone 64 KiB Write", 64 * KIB, "us"),
    "write-odp": Stream("1 MiB Write, paged on demand", MIB, "MiB/s", on_demand=True),
    "sockets-64k": socket_stream.Sends("64 KiB send()", 64 * KIB, "MiB/s"),
    "sockets-1m": socket_stream.Sends("1 MiB send()", MIB, "MiB/s"),
    # perftest gives each QP two buffers at each end: 2.5 GiB for 640 QPs with 1 MiB messages.
    "qps-64": ManyStreams("64 KiB Write, 64 QPs", 64 * KIB, "MiB/s", qps=64),
    "qps-640": ManyStreams("64 KiB Write, 640 QPs", 64 * KIB, "MiB/s", qps=640),
    "beside-bulk": BesideBulk("8-byte Send beside bulk, p99", 8, "us"),
    "read-beside": BesideBulk("8-byte Read beside bulk, p99", 8, "us", "ib_read_lat"),
    "nvme-4k": nvme.Reads("NVMe 4 KiB read", 4 * KIB, "thousand/s", depth=32),
    "nvme-128k": nvme.Reads("NVMe 128 KiB read", 128 * KIB, "MiB/s", depth=8),
    "connect": SetUp("1,000 connections in turn", 8, "us", 1, "established"),
    "connect-burst": SetUp("1,000 connections at once", 8, "us", 1000, "established"),
    "echo": SetUp("1,000 first echoes in turn", 8, "us", 1, "echoed"),
    "echo-burst": SetUp("1,000 first echoes at once", 8, "us", 1000, "echoed"),
    "crc-kernel": crc_speed.InKernel("The module's CRC32c", MIB, "MiB/s"),
    "crc-native": crc_speed.Native("Native CRC32c of 64 KiB", 64 * KIB, "MiB/s"),
}


def size_name(size: int) -> str:
    return (f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB" if size >= KIB
            else f"{size} B")


SWEEP: dict[str, Workload] = {
    **{f"lat-{size}": PingPong(f"{size_name(size)} Write", size, "us")
       for size in (8, 512, 4 * KIB, 16 * KIB, 64 * KIB)},
    **{f"bw-{size}": Stream(f"{size_name(size)} Write", size, "MiB/s")
       for size in (64, 512, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB)},
}


def get(row: str) -> Workload:
    return ALL.get(row) or SWEEP[row]
