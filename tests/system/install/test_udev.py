# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Links on a PCI card, under the udev and the rdma-core of Debian 12 and 13."""

import socket

import pytest

from harness.fetch import roots
from harness.guest import drivers, qemu
from harness.guest.guest import Guest
from support import fresh

pytestmark = pytest.mark.matrix

_MOUNT = """
for folder in proc sys dev; do mount --rbind /$folder "$0/$folder"; done
mount -t tmpfs run "$0/run"
"""
# A program of a rule that comes just after rdma-core's.
_WITNESS = 'SUBSYSTEM=="infiniband", ACTION=="add", PROGRAM="/bin/touch /run/seen-%k"\n'


class System:
    """A Debian system in a folder, whose udev serves the guest."""

    def __init__(self, guest, root):
        self.guest, self.root = guest, root
        guest.run(["sh", "-ec", _MOUNT, root])
        guest.write(root / "etc/udev/rules.d/60-rdma-witness.rules", _WITNESS)
        self.run("/lib/systemd/systemd-udevd --daemon >/dev/null 2>&1")

    def run(self, line):
        """Return each device's interface, once udev has done its work."""
        self.guest.run(["chroot", self.root, "sh", "-ec", f"{line}; udevadm settle"],
                       env={"SYSTEMD_IGNORE_CHROOT": "1"}, timeout=fresh.SECONDS)
        return fresh.devices(self.guest)

    def install_zwarp(self):
        for folder in (self.guest.shared / "zwarp").iterdir():
            self.guest.run(["cp", "-rT", folder, f"{self.root / folder.name}/"])
        self.run("udevadm control --reload")


@pytest.fixture(params=["bookworm", "trixie"])
def system(request, kernel):
    root = roots.get(f"{request.param}-udev", request.param, ["udev", "rdma-core", "iproute2"])
    cable, far_end = socket.socketpair()
    card = qemu.Card(cable.fileno(), False, "52:54:00:00:00:01")
    with cable, far_end, Guest(qemu.Machine(kernel, card=card)) as guest:
        guest.run(["modprobe", card.driver])
        drivers.insert(guest, "zwarp")
        yield System(guest, root.path)
        guest.check_kernel()


def test_links_keep_their_names(system):
    guest = system.guest
    [name] = system.run("rdma link add mine type zwarp_roce netdev eth0")
    # Without zwarp's rules, it takes a newer kernel and rdma-core to tell a name that a user gave.
    is_told = guest.kernel.series != "6.1" and "trixie" in str(system.root)
    assert name == "mine" if is_told else name.startswith("roce")
    system.run(f"rdma link delete {name}")
    system.install_zwarp()

    assert system.run("rdma link add typed type zwarp_roce netdev eth0") == {"typed": "eth0"}
    assert "seen-typed" in guest.listdir(system.root / "run")
    assert "LD_TRACE" not in guest.read(system.root / "run/udev/data/+infiniband:typed")

    listed = {"listed": "eth0", "second": "eth0"}
    guest.write(system.root / "etc/zwarp-devices.conf", "listed eth0 roce\nsecond eth0\n")
    assert system.run("rdma link delete typed; udevadm trigger -c add -s net") == listed
    assert "DRIVER=e1000" in guest.read("/sys/class/infiniband/listed/device/uevent")
    # As at boot, when the initramfs has loaded the module.
    assert system.run("udevadm trigger -c add -s infiniband") == listed
    assert system.run("zwarp-devices") == listed
