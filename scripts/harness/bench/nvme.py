# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A workload that reads a RAM disk through NVMe over Fabrics, on RDMA or on TCP."""

import re
from dataclasses import dataclass

from ..guest.network import Node
from ..guest.process import CommandFailed
from . import cpu_load
from .peers import Peer
from .turn import KIB, Sample, Turn, Workload

_NAME = "nqn.2026-01.org.example:bench"
_DISK_MIB = 64
_RAMP_MS = 300

# brd answers a read of a block that was never written without touching memory.
_SERVE = f"""
if ! test -e /dev/ram0; then
    modprobe brd rd_nr=1 rd_size={_DISK_MIB * KIB}
    dd if=/dev/zero of=/dev/ram0 bs=1M count={_DISK_MIB} oflag=direct
    modprobe --all nvmet_rdma nvmet_tcp
    mount -t configfs configfs /sys/kernel/config
    cd /sys/kernel/config/nvmet
    mkdir subsystems/{_NAME} subsystems/{_NAME}/namespaces/1 ports/1
    echo 1 > subsystems/{_NAME}/attr_allow_any_host
    echo /dev/ram0 > subsystems/{_NAME}/namespaces/1/device_path
    echo 1 > subsystems/{_NAME}/namespaces/1/enable
fi
cd /sys/kernel/config/nvmet/ports/1
echo ipv4 > addr_adrfam
echo $1 > addr_trtype
echo $2 > addr_traddr
echo $3 > addr_trsvcid
ln -s /sys/kernel/config/nvmet/subsystems/{_NAME} subsystems/
"""


@dataclass(frozen=True)
class Reads(Workload):
    depth: int

    needs_guest = True
    needs = {"fio": "fio"}

    def suits(self, peer: Peer) -> bool:
        return peer.kind in ("rdma", "tcp") and not peer.by_hand

    def measure(self, turn: Turn) -> Sample:
        turn.disk = turn.disk or _connect(turn)
        meter = cpu_load.Meter(turn.pair, r"^Starting 1 thread", turn.seconds, _RAMP_MS / 1000)
        with turn.pair.client.running([
                *cpu_load.LINE_BY_LINE, "fio", "--thread", "--output-format=normal,terse",
                "--eta=never", "--name=reads", f"--filename={turn.disk}", "--readonly",
                "--rw=randread", "--direct=1", "--ioengine=libaio", f"--bs={self.size}",
                f"--iodepth={self.depth}", "--norandommap", "--gtod_reduce=1", "--disk_util=0",
                "--time_based", f"--ramp_time={_RAMP_MS}ms", f"--runtime={turn.seconds}"]) as fio:
            meter.watch(fio)
            return self.flow(bytes_per_second(fio.wait(120).stdout), meter.busy_cpus)


def bytes_per_second(report: str) -> float:
    """Read the line that fio prints in version 3 of its terse format."""
    found = re.search(r"(?m)^3;[^;]*;[^;]*;\d+;0;\d+;(\d+);", report)
    if not found:
        raise CommandFailed(f"no results from fio:\n{report}")
    return int(found[1]) * KIB


def _connect(turn: Turn) -> str:
    """Serve the disk until the turn ends, and return its path on the client."""
    server, client = turn.pair
    transport, port = turn.peer.kind, next(turn.ports)
    server.run(["sh", "-ec", _SERVE, "sh", transport, server.ipv4, port])
    turn.undo.callback(server.run, ["rm", f"/sys/kernel/config/nvmet/ports/1/subsystems/{_NAME}"])
    if f"nvme_{transport}" not in client.listdir("/sys/module"):
        client.run(["modprobe", f"nvme_{transport}"])
    try:
        client.write("/dev/nvme-fabrics",
                     f"transport={transport},traddr={server.ipv4},trsvcid={port},nqn={_NAME}")
    except OSError as error:
        raise CommandFailed(f"cannot connect to the NVMe target: {error.strerror}") from None
    turn.undo.callback(_disconnect, client)
    name = client.guest.until("disk", lambda: next(
        (name for name in client.listdir("/dev") if re.fullmatch(r"nvme\d+n\d+", name)), None))
    # The node appears a moment before the disk can be opened.
    client.guest.until("queue", lambda: client.listdir(f"/sys/block/{name}/queue"))
    return f"/dev/{name}"


def _disconnect(client: Node) -> None:
    for controller in client.listdir("/sys/class/nvme"):
        client.write(f"/sys/class/nvme/{controller}/delete_controller", 1)
