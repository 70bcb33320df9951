# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Serves a disk or a folder by the manual's recipes."""

import re
from contextlib import ExitStack

from harness import host
from harness.guest import leaks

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
