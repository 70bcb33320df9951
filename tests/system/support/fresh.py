# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A Debian 12 server that has never seen zwarp, and guests that boot it with systemd."""

import re
import socket
from contextlib import contextmanager

from harness import host
from harness.bench import perftest
from harness.fetch import kernels, roots
from harness.guest import network, qemu
from harness.guest.guest import Guest
from support import stock

# What udev renames the guest's card to.
CARD = "lan0"
_MAC = "52:54:00:00:00:01"
SECONDS = 600
_PACKAGES = ["linux-image-amd64", "linux-headers-amd64", "systemd-sysv", "udev", "python3",
             "perftest"]


@contextmanager
def server():
    """Make a throw-away one, with Linux 6.1 and its headers."""
    with roots.copy(roots.get("debian-12-server", "bookworm", _PACKAGES)) as root:
        root.output(["apt-get", "update"])  # the cache may be months old
        (root.path / "etc/systemd/network/10-card.link").write_text(
            f"[Match]\nMACAddress={_MAC}\n[Link]\nName={CARD}\n")
        yield root


def commands(page, first_words):
    """Return the lines of the manual's shell block that has a command with these first words."""
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", (host.REPO / page).read_text())
    return next(block for block in blocks
                if re.search(rf"(?m)^{re.escape(first_words)}", block)).splitlines()


def kernel_of(root, series):
    [image] = root.path.glob(f"boot/vmlinuz-{series}.*")
    return kernels.Kernel(series, image.name.removeprefix("vmlinuz-"), root.path, image)


@contextmanager
def booted(root, series):
    """Boot it with its card, and wait until udev has done all its work."""
    cable, far_end = socket.socketpair()
    machine = qemu.Machine(kernel_of(root, series), root=root.path, systemd=True,
                           card=qemu.Card(cable.fileno(), False, _MAC))
    with cable, far_end, Guest(machine) as guest:
        assert guest.read("/proc/1/comm") == "systemd\n"
        assert guest.read("/proc/sys/kernel/osrelease").strip() == machine.kernel.release
        settle(guest)
        yield guest
        guest.check_kernel()


def settle(guest):
    guest.run(["udevadm", "settle", f"--timeout={SECONDS}"], timeout=SECONDS)


def devices(guest):
    """Return the interface of each RDMA device."""
    return dict(re.findall(r"link (\S+)/1 .* netdev (\S+)", guest.run(["rdma", "link"]).stdout))


def check_perftest(pair):
    """Run it as an ordinary user, through rdma_cm and by hand, and see the data arrive."""
    for port, rdma_cm in enumerate((True, False), perftest.PORT):
        with stock.placing([pair.server], 100 * 65536):
            client = perftest.run(pair, "ib_write_bw", ["-n", 100], port=port, rdma_cm=rdma_cm,
                                  user=host.NOBODY, timeout=SECONDS)
        assert perftest.rows(client)[0].mib_per_second > 0


def check_listed_devices(root, series):
    """List devices as an administrator would have before this boot, and run perftest on them."""
    listed = {"card": CARD, "left": "veth0", "right": "veth1"}
    (root.path / "etc/zwarp-devices.conf").write_text(
        "".join(f"{name} {netdev}\n" for name, netdev in listed.items()))

    with booted(root, series) as guest:
        assert devices(guest) == {"card": CARD}
        pair = network.side_by_side(guest)
        settle(guest)
        assert devices(guest) == listed
        pair.server.device, pair.client.device = "left", "right"
        check_perftest(pair)
