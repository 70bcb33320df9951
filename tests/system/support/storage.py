# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Serves a disk or a folder by the manual's recipes, and watches the kernel's consumers."""

import json
import re
from contextlib import ExitStack, contextmanager

from harness import host

DISK_MIB = 1024
BACKING = "/dev/ram0"
FOLDER = "/run/exported"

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


@contextmanager
def carrying(nodes, least):
    """Each node's device must place this many bytes.

    Other drivers have no such counter. With them, the bytes must at least cross the link.
    """
    def counts():
        return [node.counter("rx_placed_bytes") if node.device.startswith("zwarp")
                else node.link_bytes() for node in nodes]

    before = counts()
    yield
    carried = [after - start for after, start in zip(counts(), before)]
    assert min(carried) >= least, carried


def expect_no_errors(pair):
    for node in pair:
        if node.device.startswith("zwarp"):
            for name in ("crc_errors", "terminates_sent", "terminates_received"):
                assert node.counter(name) == 0, f"{node.device} counts {name}"


def kernel_resources(node, kind):
    """Return what `rdma resource` says of the kernel's own objects on a node's device."""
    where = ["link", f"{node.device}/1"] if kind == "cm_id" else ["dev", node.device]
    listing = node.run(["rdma", "-j", "resource", "show", kind, *where]).stdout
    return [each for each in json.loads(listing) if "pid" not in each]


def expect_hang_up(pair, cut, seconds, nodes=None):
    """Cut the client off. The drivers must give up every connection in this time."""
    nodes = nodes or pair

    def connections():
        return {(node, each["cm-idn"]) for node in nodes
                for each in kernel_resources(node, "cm_id") if each["state"] == "CONNECT"}

    before = connections()
    assert {node for node, _ in before} == set(nodes)
    with cut(pair, pair.client):
        pair.client.guest.until("end to the connections", lambda: not before & connections(),
                                seconds)


def delete_devices(pair):
    """The kernel pools CQs for as long as a device lives. All else must have gone by now."""
    def holds_only_qp1(node):
        counts, = json.loads(node.run(["rdma", "-j", "resource", "show", node.device]).stdout)
        qp1 = int(node.has_roce_link or node.driver == "rxe")
        return [counts[kind] for kind in ("pd", "qp", "cm_id", "mr", "srq")] == [qp1, qp1, 0, 0, 0]

    nodes = [node for node in pair if node.device in node.listdir("/sys/class/infiniband")]
    for node in nodes:
        node.guest.until("end to the kernel's QPs, regions and PDs",
                         lambda: holds_only_qp1(node), 30)
    for node in nodes:
        node.run(["rdma", "link", "delete", node.device])


class Storage(ExitStack):
    """nvme(), nfs(), iser() and srp() each set up both ends, and return a path for the client."""

    def __init__(self, pair, tools):
        super().__init__()
        self.pair = pair
        self.server, self.client = pair
        for guest in pair.guests:
            guest.run(["sh", "-ec", _INSTALL], env={"TOOLS": str(tools)})
        self.callback(delete_devices, pair)

    def __exit__(self, *failure):
        for process in self.client.guest.processes:  # after a failure, it holds the disk open
            if process.argv[0] == "fio" and process.status is None:
                process.kill()
                process.wait(check=False)
        return super().__exit__(*failure)

    def _follow(self, node, title, options="", edit=("", "")):
        """Run the manual's block that starts with this comment, with options for its last line.

        edit is some text of the block, and what replaces it.
        """
        block = re.search(f"^# {title}\n[^`]*", _MANUAL.read_text(), re.MULTILINE)[0]
        assert edit[0] in block
        node.run(["sh", "-ec", f"{block.replace(*edit).rstrip()} {options}"],
                 env={"ADDRESS": self.server.ipv4, "CLIENT": self.client.ipv4, "DISK": BACKING,
                      "FOLDER": FOLDER, "DEVICE": node.device})

    def _start(self, node, title, opposite, **changes):
        self._follow(node, title, **changes)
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

    def add_nvme_tcp(self):
        self._start(self.server, "Serve NVMe/TCP too", "Stop serving NVMe/TCP")

    def connect_nvme(self, options="", transport="rdma"):
        before = self.client.listdir("/dev")
        self._start(self.client, "Connect the NVMe initiator", "Disconnect the NVMe initiator",
                    options=options, edit=("rdma", transport))
        disk = self._find_disk(r"nvme\d+n\d+", before)
        name, = self.client.listdir("/sys/class/nvme")
        self.controller = f"/sys/class/nvme/{name}"
        return disk

    def disconnect_nvme(self):
        self._follow(self.client, "Disconnect the NVMe initiator")

    def nvme_is_live(self):
        return self.client.read(f"{self.controller}/state") == "live\n"

    def nfs(self):
        self.server.run(f"mkdir -p {FOLDER} && mount -t tmpfs exported {FOLDER}")
        self.callback(self.server.run, ["umount", "--lazy", FOLDER])
        self._start(self.server, "Start the NFS server", "Stop the NFS server")
        self._start(self.client, "Mount NFS", "Unmount NFS")
        return "/mnt/file"

    def iser(self, beside_tcp=False):
        self._make_disk()
        self._start(self.server, "Start the iSER target", "Stop the iSER target",
                    edit=("unshare --net " if beside_tcp else "", ""))
        self.client.spawn(["iscsid", "--foreground"])
        self.client.guest.until("iscsid", lambda: "@ISCSIADM" in self.client.read("/proc/net/unix"))
        before = self.client.listdir("/dev")
        self._start(self.client, "Log in over iSER", "Log out of iSER")
        return self._find_disk(r"sd[a-z]+", before)

    def log_in_over_tcp(self):
        before = self.client.listdir("/dev")
        self._follow(self.client, "Log in over TCP too")
        return self._find_disk(r"sd[a-z]+", before)

    def srp(self):
        self._make_disk()
        # Each holds a PD on every device for as long as it is loaded.
        for node, module in zip(self.pair, ("ib_srpt", "ib_srp")):
            self.callback(node.run, ["modprobe", "--remove", module])
        self._start(self.server, "Start the SRP target", "Stop the SRP target")
        guid = self.server.read("/sys/module/ib_srpt/parameters/srpt_service_guid").strip()
        before = self.client.listdir("/dev")
        self._start(self.client, "Log in over SRP", "Log out of SRP", edit=("$GUID", guid))
        return self._find_disk(r"sd[a-z]+", before)
