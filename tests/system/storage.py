# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Serves a disk or a folder by the manual's recipes, and loads it with fio."""

import json
import re
import signal
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from harness import host, leaks

MIB = 1 << 20
DISK_MIB = 1024
BACKING = "/dev/ram0"
FOLDER = "/run/exported"
MIXED_SIZES = "--bssplit=512/20:1536/10:4k/20:9k/10:33k/10:64k/10:128k/10:516k/5:1m/5"

_MANUAL = host.REPO / "Documentation/storage.md"

# What the packages' installation would do. No settings of the host's may show through.
_INSTALL = """
test ! -e /run/storage-tools || exit 0
ln -sf "$TOOLS"/sbin/* "$TOOLS"/usr/sbin/* /sbin/
mkdir -p /etc/iscsi /etc/nvme /var/lib/nfs /run/lock /mnt
for folder in /etc/iscsi /etc/nvme /var/lib/nfs; do mount -t tmpfs settings $folder; done
cp "$TOOLS"/var/lib/nfs/etab "$TOOLS"/var/lib/nfs/rmtab /var/lib/nfs
: > /etc/exports
echo InitiatorName=iqn.2026-01.org.example:client > /etc/iscsi/initiatorname.iscsi
echo node.startup = manual > /etc/iscsi/iscsid.conf
echo nqn.2026-01.org.example:client > /etc/nvme/hostnqn
echo 7a776172-7000-4000-8000-000000000001 > /etc/nvme/hostid
modprobe configfs
mount -t configfs configfs /sys/kernel/config
: > /run/storage-tools
"""


class Storage(ExitStack):
    """Each of nvme(), nfs() and iser() sets up both ends, and returns a path for the client."""

    def __init__(self, pair, tools):
        super().__init__()
        self.pair = pair
        self.server, self.client = pair
        for guest in pair.guests:
            guest.run(["sh", "-ec", _INSTALL], env={"TOOLS": str(tools)})
        self.callback(self._delete_devices)

    def _follow(self, node, title, options=""):
        """Run the manual's block that starts with this comment, with options for its last line."""
        block = re.search(f"^# {title}\n[^`]*", _MANUAL.read_text(), re.MULTILINE)[0]
        node.run(["sh", "-ec", f"{block.rstrip()} {options}"],
                 env={"ADDRESS": self.server.ipv4, "CLIENT": self.client.ipv4, "DISK": BACKING,
                      "FOLDER": FOLDER})

    def _start(self, node, title, opposite, options=""):
        self._follow(node, title, options)
        self.callback(self._follow, node, opposite)

    def _make_disk(self):
        """It is blank, so nothing that an earlier test wrote can pass for this one's data."""
        self.server.run(["modprobe", "brd", "rd_nr=1", f"rd_size={DISK_MIB << 10}"])
        self.callback(self.server.run, ["rmmod", "brd"])

    def _find_disk(self, pattern, before):
        def new():
            names = set(self.client.listdir("/dev")) - set(before)
            return next((name for name in names if re.fullmatch(pattern, name)), None)

        name = self.client.guest.until("disk", new)
        # The node appears a moment before the disk can be opened.
        self.client.guest.until("queue", lambda: self.client.listdir(f"/sys/block/{name}/queue"))
        return f"/dev/{name}"

    def nvme(self, options=""):
        self._make_disk()
        self._start(self.server, "Start the NVMe target", "Stop the NVMe target")
        return self.connect_nvme(options)

    def connect_nvme(self, options=""):
        before = self.client.listdir("/dev")
        self._start(self.client, "Connect the NVMe initiator", "Disconnect the NVMe initiator",
                    options)
        disk = self._find_disk(r"nvme\d+n\d+", before)
        name, = self.client.listdir("/sys/class/nvme")
        self.controller = f"/sys/class/nvme/{name}"
        return disk

    def nvme_is_live(self):
        return self.client.read(f"{self.controller}/state") == "live\n"

    def nfs(self):
        self.server.run(f"mkdir -p {FOLDER} && mount -t tmpfs exported {FOLDER}")
        self.callback(self.server.run, ["umount", "--lazy", FOLDER])
        self._start(self.server, "Start the NFS server", "Stop the NFS server")
        self.server.write("/proc/fs/nfsd/v4_end_grace", "Y\n")
        self._start(self.client, "Mount NFS", "Unmount NFS")
        return "/mnt/file"

    def iser(self):
        self._make_disk()
        self._start(self.server, "Start the iSER target", "Stop the iSER target")
        self.client.spawn(["iscsid", "--foreground"])
        self.client.guest.until("iscsid", lambda: "@ISCSIADM" in self.client.read("/proc/net/unix"))
        before = self.client.listdir("/dev")
        self._start(self.client, "Log in over iSER", "Log out of iSER")
        return self._find_disk(r"sd[a-z]+", before)

    def _delete_devices(self):
        """The kernel pools CQs for as long as a device lives. All else must have gone by now."""
        for guest in self.pair.guests:
            guest.until("end to the kernel's QPs, regions and PDs", lambda: not re.search(
                r"\b(pd|qp|cm_id|mr|srq) [1-9]", leaks.rdma_objects(guest)), 30)
        for node in self.pair:
            if node.device in node.listdir("/sys/class/infiniband"):
                node.run(["rdma", "link", "delete", node.device])


@contextmanager
def carrying(pair, least):
    """Each end's device must place this many bytes.

    Other drivers have no such counter. With them, the bytes must at least cross the link.
    """
    def counts():
        return [node.counter("rx_placed_bytes") if node.device.startswith("zwarp")
                else node.link_bytes() for node in pair]

    before = counts()
    yield
    carried = [after - start for after, start in zip(counts(), before)]
    assert min(carried) >= least, carried


def expect_no_errors(pair):
    for node in pair:
        if node.device.startswith("zwarp"):
            for name in ("crc_errors", "terminates_sent", "terminates_received"):
                assert node.counter(name) == 0, f"{node.device} counts {name}"


class Tally(NamedTuple):
    error: int
    written: int
    verified: int


def _fio(path, *options):
    return ["fio", "--thread", "--minimal", f"--filename={path}", "--fallocate=none",
            "--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0", *options]


def _tallies(process):
    """Return fio's latest report on each job."""
    rows = [line.split(";") for line in process.stdout.split("\n")[:-1] if line.startswith("3;")]
    return {row[2]: Tally(int(row[4]), int(row[46]) << 10, int(row[5]) << 10) for row in rows}


def write_and_verify(node, path, mib, direct=True):
    """Write blocks of 512 bytes to 1 MiB in random order, then drop the cache and read them."""
    size = mib * MIB
    how = ["--direct=1", "--ioengine=libaio", "--iodepth=16"] if direct else ["--end_fsync=1"]
    fio = node.run(_fio(path, "--name=job", "--rw=randwrite", f"--size={size}", MIXED_SIZES, *how),
                   timeout=600)
    assert _tallies(fio) == {"job": Tally(0, size, size)}, fio


class Load:
    """fio, writing and verifying until it is stopped.

    The job "busy" keeps the queue full. It goes over the same blocks again and again, so it would
    miss a lost write. The job "once" would not: it writes each block once, slowly enough to last.
    """

    def __init__(self, node, path):
        self._guest = node.guest
        rate = 2 * MIB // node.guest.kernel.slowdown
        self.fio = node.spawn(_fio(
            path, "--status-interval=300ms", "--direct=1", "--ioengine=libaio", "--iodepth=8",
            "--verify_backlog=16",
            "--name=busy", "--rw=write", "--bs=128k", "--size=16m", "--time_based", "--runtime=1d",
            "--name=once", "--rw=randwrite", "--bsrange=512-64k", "--offset=16m",
            f"--size={DISK_MIB - 16}m", f"--rate=,{rate}"))
        self.expect_progress()

    def _await(self, what, condition):
        def probe():
            assert self.fio.status is None and not self.fio.stderr, self.fio
            tallies = _tallies(self.fio)
            return len(tallies) == 2 and condition(tallies) and tallies

        return self._guest.until(what, probe, 120)

    def expect_progress(self):
        """Wait until each job has verified a write that it had not finished before this call."""
        # The latest report may be older than the call.
        seen = len(self.fio.stdout)
        start = self._await("report from fio", lambda _: len(self.fio.stdout) > seen)
        self._await("progress", lambda now: all(
            now[job].verified > start[job].written for job in start))

    def finish(self):
        self.expect_progress()
        self.fio.kill(signal.SIGINT)
        self.fio.wait(check=False)
        assert [job.error for job in _tallies(self.fio).values()] == [0, 0], self.fio
        assert not self.fio.stderr, self.fio


@contextmanager
def link_down(pair, node):
    """Take one end down. A veth's other end loses its carrier."""
    other, = (each for each in pair if each is not node)
    routes = []
    if node.guest is other.guest:
        # The route goes with the link, and the local table must not take over meanwhile.
        table = 100 + node.index
        node.ip(f"route replace unreachable {other.ipv4} table {table} metric 1")
        routes = [f"route add {other.ipv4} dev {node.netdev} src {node.ipv4} table {table}",
                  f"route add {other.ipv6} dev {node.netdev} src {node.ipv6} table {table}"]
    node.sysctl(f"net.ipv6.conf.{node.netdev}.keep_addr_on_down", 1)
    node.ip(f"link set {node.netdev} down")
    try:
        yield
    finally:
        node.ip(f"link set {node.netdev} up", *routes)


@contextmanager
def silence(pair, _):
    """Lose every packet, with no sign of it at either end."""
    for node in pair:
        node.netem("loss 100%")
    try:
        yield
    finally:
        for node in pair:
            node.netem("")


def numbers(guest, path):
    """Return /proc/vmstat or /proc/meminfo."""
    return {name: int(value) for name, value in re.findall(r"(\w+):? +(\d+)", guest.read(path))}


def leave_memory(guest, mib):
    """Take all but this much of a guest's memory out of use, as huge pages."""
    guest.write("/proc/sys/vm/drop_caches", 3)
    spare = (numbers(guest, "/proc/meminfo")["MemAvailable"] >> 10) - mib
    guest.sysctl("vm.nr_hugepages", spare // 2)
    assert numbers(guest, "/proc/meminfo")["MemAvailable"] >> 10 < mib + 16


def kernel_resources(node, kind):
    """Return what `rdma resource` says of the kernel's own objects on a node's device."""
    listing = node.run(["rdma", "-j", "resource", "show", kind, "dev", node.device]).stdout
    return [each for each in json.loads(listing) if "pid" not in each]
