# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One end of an RDS exchange over RDMA, with default socket buffers. It runs in a guest.

usage: rds_peer.py ROLE OWN_ADDRESS OWN_PORT PEER_ADDRESS PEER_PORT COUNT
"""

import ctypes
import errno
import mmap
import random
import select
import socket
import struct
import sys

# From linux/rds.h
SO_RDS_TRANSPORT, TRANS_IB = 8, 0
CMSG_RDMA_ARGS, CMSG_RDMA_DEST, CMSG_RDMA_MAP, CMSG_RDMA_STATUS = 1, 2, 3, 4
RDMA_WRITE, RDMA_FENCE, RDMA_USE_ONCE, RDMA_NOTIFY_ME = 0x1, 0x2, 0x8, 0x20

# Around RDS's fragment of 4 KiB.
SIZES = [1, 100, 4095, 4096, 4097, 20000, 65536]
REGION = 300000


def message(number):
    return random.Random(number).randbytes(SIZES[number % len(SIZES)])


def say(*words):
    print(*words, flush=True)


class Region:
    """Memory that starts in the middle of a page."""

    def __init__(self, offset):
        self.bytes = memoryview(mmap.mmap(-1, offset + REGION))[offset:]
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.bytes))


def receive(rds, _, count):
    """Read nothing until told to, so that the port becomes congested."""
    sys.stdin.readline()
    for number in range(count):
        assert rds.recv(max(SIZES) + 1) == message(number), f"message {number} differs"
    say("verified", sum(SIZES[number % len(SIZES)] for number in range(count)))


def send(rds, peer, count):
    for number in range(count):
        rds.sendto(message(number), peer)
    sys.stdin.readline()  # closing would cancel what is not yet acknowledged


def send_polling(rds, peer, count):
    """RDS reports the end of congestion as POLLIN."""
    for number in range(count):
        while True:
            try:
                rds.sendto(message(number), socket.MSG_DONTWAIT, peer)
                break
            except OSError as error:
                if error.errno == errno.ENOBUFS:
                    say("congested")
                waiting = select.poll()
                waiting.register(rds, {errno.ENOBUFS: select.POLLIN,
                                       errno.EAGAIN: select.POLLOUT}[error.errno])
                waiting.poll()
    sys.stdin.readline()


def lend(rds, peer, count):
    """Register a region for the peer to Read, and another for it to Write the same reversed."""
    source, sink = Region(123), Region(3001)
    cookie = ctypes.c_uint64()
    rds.sendto(b"hello", peer)  # registering needs a connection
    assert rds.recv(16) == b"hello"
    for number in range(count):
        source.bytes[:] = content = random.randbytes(REGION)
        for region in (source, sink):
            mapping = struct.pack("4Q", region.address, REGION, ctypes.addressof(cookie),
                                  RDMA_USE_ONCE)
            rds.sendmsg([b"key"], [(socket.SOL_RDS, CMSG_RDMA_MAP, mapping)], 0, peer)
            assert rds.recv(16) == b"done"
        assert sink.bytes == content[::-1], f"round {number} differs"
    say("verified", count * REGION)


def borrow(rds, peer, count):
    local = Region(77)
    vector = (ctypes.c_uint64 * 2)(local.address, REGION)
    rds.sendto(rds.recv(16), peer)
    for token in range(2 * count):
        # The peer's next key may overtake the news of the last transfer.
        notices = {}
        while notices.keys() < {CMSG_RDMA_DEST, *([CMSG_RDMA_STATUS] if token else [])}:
            notices.update(each[1:] for each in rds.recvmsg(16, 256)[1])
        if token:
            assert struct.unpack_from("Qi", notices[CMSG_RDMA_STATUS]) == (token - 1, 0)
        if token % 2:
            local.bytes[:] = bytes(local.bytes)[::-1]
        flags = RDMA_NOTIFY_ME | (RDMA_WRITE if token % 2 else RDMA_FENCE)
        request = notices[CMSG_RDMA_DEST] + struct.pack(
            "6Q", 0, REGION, ctypes.addressof(vector), 1, flags, token)
        rds.sendmsg([b"done"], [(socket.SOL_RDS, CMSG_RDMA_ARGS, request)], 0, peer)
    sys.stdin.readline()


def main(role, address, port, peer_address, peer_port, count):
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as rds:
        rds.setsockopt(socket.SOL_RDS, SO_RDS_TRANSPORT, TRANS_IB)
        rds.bind((address, int(port)))
        say("bound")
        roles = {each.__name__: each for each in (receive, send, send_polling, lend, borrow)}
        roles[role](rds, (peer_address, int(peer_port)), int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
