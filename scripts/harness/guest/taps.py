# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A cable for two guests' virtio-net cards: bridged taps, in a network namespace of their own."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from typing import Iterator, Sequence

from .. import host
from ..cli import HarnessError

# Runs in the new namespace, which then lives for as long as a tap is open.
_MAKE = """
import fcntl, os, socket, struct, subprocess
TUNSETIFF, IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x400454ca, 0x2, 0x1000, 0x4000
taps, commands = [], "link add cable up type bridge\\n"
for name in ("tap0", "tap1"):
    taps.append(os.open("/dev/net/tun", os.O_RDWR))
    fcntl.ioctl(taps[-1], TUNSETIFF,
                struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI | IFF_VNET_HDR))
    commands += f"link set {name} mtu 65521 master cable up\\n"
if subprocess.run(["ip", "-batch", "-"], input=commands.encode()).returncode:
    raise SystemExit("cannot make a bridge")
socket.send_fds(socket.socket(fileno=0), [b"."], taps)
"""


class Unavailable(HarnessError):
    """This user may not make namespaces, taps or bridges."""


@contextmanager
def bridged() -> Iterator[Sequence[int]]:
    """Yield two descriptors. Their virtio headers give the cards scatter-gather and TSO."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        done = subprocess.run(
            ["unshare", "--map-root-user", "--net", sys.executable, "-I", "-c", _MAKE],
            env={"PATH": host.USER_PATH}, stdin=theirs.fileno(), capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(done.stderr.strip().rpartition("\n")[2])
        taps = socket.recv_fds(ours, 1, 2)[1]
    try:
        yield taps
    finally:
        for tap in taps:
            os.close(tap)
