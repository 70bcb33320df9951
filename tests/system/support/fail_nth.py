# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs in a guest, and fails each allocation of one step in turn.

    fail_nth.py THINNING load MODULE_FILE
    fail_nth.py THINNING add DEVICE NETDEV

Unless THINNING is 0, the nth allocation is followed by a gap of n / THINNING. The kernel's stack
filter must be set, so that Python's own allocations do not count.
"""

import ctypes
import os
import socket
import struct
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
SYS_DELETE_MODULE, SYS_FINIT_MODULE = 176, 313

NETLINK_RDMA = 20
NLDEV = 5 << 10
NEWLINK, DELLINK = NLDEV + 3, NLDEV + 4
REQUEST_WITH_ACK = 5
DEV_INDEX, DEV_NAME, NDEV_NAME, LINK_TYPE = 1, 2, 51, 65
GET, DUMP = NLDEV + 1, 0x301


def system_call(*arguments):
    if LIBC.syscall(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def attribute(kind, value):
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def ask(command, flags, body=b""):
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_RDMA) as line:
        line.send(struct.pack("IHHII", 16 + len(body), command, flags, 1, 0) + body)
        return line.recv(65536)


def order(command, body):
    if error := -struct.unpack_from("i", ask(command, REQUEST_WITH_ACK, body), 16)[0]:
        raise OSError(error, os.strerror(error))


def loading(path):
    module = os.open(path, os.O_RDONLY)
    return (lambda: system_call(SYS_FINIT_MODULE, module, b"", 0),
            lambda: system_call(SYS_DELETE_MODULE, b"zwarp", 0))


def adding(device, netdev, link_type):
    name, ndev, kind = (attribute(key, value.encode() + b"\0") for key, value in
                        ((DEV_NAME, device), (NDEV_NAME, netdev), (LINK_TYPE, link_type)))

    def delete():
        # It is the only device, and its index comes first.
        order(DELLINK, attribute(DEV_INDEX, ask(GET, DUMP)[20:24]))

    return lambda: order(NEWLINK, name + ndev + kind), delete


def sweep(step, undo, thinning):
    countdown = os.open("/proc/thread-self/fail-nth", os.O_RDWR)
    nth, failed, refusals = 1, 0, 0
    while True:
        os.write(countdown, b"%d" % nth)
        try:
            step()
            refused = False
        except OSError:
            refused = True
        struck = int(os.pread(countdown, 32, 0)) == 0
        os.write(countdown, b"0")
        if refused:
            assert struck, f"trial {nth} failed by itself"
            step()
        undo()
        if not struck:
            return print(f"{failed} failed of fewer than {nth}, {refusals} refusals")
        failed, refusals = failed + 1, refusals + refused
        nth += 1 + (nth // thinning if thinning else 0)


if __name__ == "__main__":
    sweep(*{"load": loading, "add": adding}[sys.argv[2]](*sys.argv[3:]), int(sys.argv[1]))
