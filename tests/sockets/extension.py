# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The functions of <zwarp/sockets.h>."""

import ctypes
import errno
import select
from ctypes import c_int, c_size_t, c_uint32, c_uint64

import rig
from rig import KIB, MIB, checked, data, fails, libc

READABLE, WRITABLE = 1, 2
SEND, RECEIVE, WRITE, READ, ADVERTISE, PEER_ADVERT = range(6)
MAX_OPERATIONS = 256


class Advert(ctypes.Structure):
    _fields_ = [("address", c_uint64), ("length", c_uint64), ("key", c_uint32),
                ("access", c_uint32)]


class Completion(ctypes.Structure):
    _fields_ = [("tag", c_uint64), ("operation", c_int), ("error", c_int), ("length", c_size_t),
                ("advert", Advert)]


class End:
    """One end of a connection, with one registered buffer."""

    def __init__(self, end, content, access=READABLE | WRITABLE):
        self.socket, self.fd = end, end.fileno()
        self.memory = ctypes.create_string_buffer(content, len(content))
        self.buffer = checked(libc.zwarp_register(self.fd, self.memory, c_size_t(len(content)),
                                                  access))
        # The memory has to last until the close.
        rig.cleanup.callback(lambda: self.socket.close())

    def start(self, name, offset, length, tag=0, advert=None, there=0):
        remote = [ctypes.byref(advert), c_uint64(there)] if advert else []
        checked(getattr(libc, f"zwarp_{name}")(self.fd, self.buffer, c_size_t(offset),
                                               c_size_t(length), *remote, c_uint64(tag)))

    def collect(self, count):
        room, got = (Completion * count)(), 0
        while got < count:
            got += checked(libc.zwarp_collect(self.fd, ctypes.byref(room[got]), count - got, -1))
        self.advert = room[-1].advert
        return [(each.operation, each.tag, each.error, each.length) for each in room]


def _ends(size, **peers):
    client, server = rig.pair()
    return End(client, data(size)), End(server, bytes(size), **peers)


def _advertise(owner, peer, offset, length):
    owner.start("advertise", offset, length, 9)
    assert peer.collect(1) == [(PEER_ADVERT, 9, 0, length)]
    assert owner.collect(1) == [(ADVERTISE, 9, 0, length)]
    return peer.advert


def case_messages_keep_their_order_and_bounds():
    sizes = [0, 1, 7, 255, 256, 257, 2000, 2049, 40 * KIB, 3, MIB + 1, *range(200)]
    sender, receiver = _ends(sum(sizes) + 10 * len(sizes))
    wanted, offset = b"", 0
    for tag, size in enumerate(sizes):
        sender.start("send", offset, size, tag)
        wanted += data(size, offset) + bytes(10)
        offset += size + 10
    assert libc.zwarp_collect(sender.fd, ctypes.byref(Completion()), 1, 10) == 0

    offset = 0
    for tag, size in enumerate(sizes):
        receiver.start("receive", offset, size + 5, 1000 + tag)
        offset += size + 10
    assert receiver.collect(len(sizes)) == [(RECEIVE, 1000 + tag, 0, size)
                                            for tag, size in enumerate(sizes)]
    assert sender.collect(len(sizes)) == [(SEND, tag, 0, size) for tag, size in enumerate(sizes)]
    assert receiver.memory.raw == wanted


def case_a_message_that_is_too_long():
    sender, receiver = _ends(100)
    for length in (11, 10):
        receiver.start("receive", 0, 10)
        sender.start("send", length, length)
    for end, kind in ((sender, SEND), (receiver, RECEIVE)):
        assert end.collect(2) == [(kind, 0, errno.EMSGSIZE, 0), (kind, 0, 0, 10)]
    assert receiver.memory.raw == data(10, 10) + bytes(90)


def case_write_and_read():
    active, passive = _ends(2 * MIB)
    advert = _advertise(passive, active, 100, MIB)
    active.start("write", 5, MIB - 7, 1, advert, 7)
    assert active.collect(1) == [(WRITE, 1, 0, MIB - 7)]
    active.socket.send(b"!")
    rig.expect(passive.socket, b"!")
    assert passive.memory.raw == (bytes(107) + data(MIB - 7, 5)).ljust(2 * MIB, b"\0")

    for tag in range(20):
        active.start("read", MIB + 1000 * tag, 1000, tag, advert, 1000 * tag)
    assert active.collect(20) == [(READ, tag, 0, 1000) for tag in range(20)]
    assert active.memory[MIB:MIB + 20001] == bytes(7) + data(19993, 5) + data(1, MIB + 20000)


def case_completions_can_be_polled_for():
    sender, receiver = _ends(100)
    poller = rig.cleanup.enter_context(select.epoll())
    poller.register(receiver.fd, select.EPOLLIN | select.EPOLLPRI)
    receiver.start("receive", 0, 100)
    assert poller.poll(0) == []
    sender.start("send", 0, 60)
    assert poller.poll() == [(receiver.fd, select.EPOLLPRI)]
    assert select.select([receiver.fd], [], [receiver.fd]) == ([], [], [receiver.fd])
    assert receiver.collect(1) == [(RECEIVE, 0, 0, 60)]
    assert rig.events(receiver.socket) == select.POLLOUT


def case_refusals():
    active, passive = _ends(100, access=READABLE)
    advert = _advertise(passive, active, 0, 50)
    for code, end, *call in [
            (errno.EINVAL, active, "send", 1, 100), (errno.EINVAL, active, "send", 101, 0),
            (errno.EINVAL, active, "receive", 2, 2 ** 64 - 1),
            (errno.EINVAL, active, "read", 0, 50, 0, advert, 1),
            (errno.EACCES, active, "write", 0, 1, 0, advert),
            (errno.EACCES, passive, "receive", 0, 1)]:
        with fails(code):
            end.start(*call)
    for length, access in ((0, 0), (1, 4)):
        with fails(errno.EINVAL):
            checked(libc.zwarp_register(active.fd, active.memory, c_size_t(length), access))
    for _ in range(MAX_OPERATIONS):
        active.start("receive", 0, 1)
    with fails(errno.EAGAIN):
        active.start("receive", 0, 1)
    with fails(errno.EBUSY):
        checked(libc.zwarp_deregister(active.fd, active.buffer))
    checked(libc.zwarp_deregister(passive.fd, passive.buffer))
    with fails(errno.EINVAL):
        passive.start("send", 0, 1)
    for unfit in (rig.fresh_pair()[0], rig.listen()):
        with fails(errno.ENOTCONN):
            End(unfit, bytes(1))


def case_a_forged_advert_reaches_nothing():
    active, passive = _ends(100, access=READABLE)
    advert = _advertise(passive, active, 0, 100)
    advert.access = WRITABLE
    active.start("write", 0, 100, 0, advert)
    with fails(errno.ECONNRESET):
        active.socket.recv(1)
    assert passive.memory.raw == bytes(100)


def case_a_close_cancels_the_peers_operations():
    staying, closing = _ends(100)
    staying.start("receive", 0, 10, 1)
    staying.start("send", 0, 10, 2)
    closing.socket.close()
    assert sorted(staying.collect(2)) == [(SEND, 2, errno.ECANCELED, 0),
                                          (RECEIVE, 1, errno.ECANCELED, 0)]
    with fails(errno.ENOTCONN):
        staying.collect(1)
    checked(libc.zwarp_deregister(staying.fd, staying.buffer))
    assert staying.socket.recv(1) == b""
