# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Makes the same random calls on a connection of the kernel's and on one of the layer's.

Each call must give the same data or error, and the same SIGPIPE. After each, both ends must come
to the same poll events and the same number of unread bytes, and agree on whether it is over.

A second trial puts each end in a process of its own, which it stops, kills and forks.
"""

import errno
import fcntl
import os
import pickle
import random
import select
import signal
import socket
import struct
import zlib

import rig
from rig import KIB, MIB

_STEPS = 60
# So little that no buffer fills, since their sizes differ.
_MOST_UNREAD = 40 * KIB
_SIOCOUTQNSD, _TCP_CLOSE = 0x894b, 7


def _pieces(chance, size):
    cuts = sorted(chance.randint(0, size) for _ in range(chance.randint(0, 5)))
    return list(zip([0, *cuts], [*cuts, size]))


def _size(chance, most):
    return min(most, int(2 ** chance.uniform(-0.5, 16)))


def _send_file(end, payload):
    with open(os.memfd_create("payload"), "wb", buffering=0) as file:
        file.write(b"x" + payload)
        return os.sendfile(end.fileno(), file.fileno(), 1, len(payload) + 5)


def _writing(chance, most):
    payload = chance.randbytes(_size(chance, most))
    parts = [payload[start:stop] for start, stop in _pieces(chance, len(payload))]
    flags = chance.choice([0, socket.MSG_NOSIGNAL])
    return chance.choice([
        (f"write {len(payload)}", lambda end: os.write(end.fileno(), payload)),
        (f"send {len(payload)} {flags}", lambda end: end.send(payload, flags)),
        (f"writev {len(payload)}", lambda end: os.writev(end.fileno(), parts)),
        (f"sendmsg {len(payload)} {flags}", lambda end: end.sendmsg(parts, [], flags)),
        (f"sendfile {len(payload)}", lambda end: _send_file(end, payload))])


def _reading(chance, waiting, has_ended):
    size = _size(chance, MIB)
    pieces = _pieces(chance, size)
    flags = chance.choice([0, 0, socket.MSG_PEEK]) | chance.choice([0, socket.MSG_WAITALL])
    would_block = not has_ended and waiting < (size if flags & socket.MSG_WAITALL else 1)
    if would_block or not waiting or chance.random() < 0.3:
        flags |= socket.MSG_DONTWAIT

    def scattered(call):
        buffers = [bytearray(stop - start) for start, stop in pieces]
        return call(buffers), buffers

    def without_blocking(end, call):
        end.setblocking(False)
        try:
            return call(end.fileno())
        finally:
            end.setblocking(True)

    return chance.choice([
        (f"recv {size} {flags}", lambda end: end.recv(size, flags)),
        (f"recvfrom {size} {flags}", lambda end: end.recvfrom(size, flags)),
        (f"recvmsg {size} {flags}",
         lambda end: scattered(lambda buffers: end.recvmsg_into(buffers, 64, flags))),
        (f"discard {size}", lambda end: end.recv_into(
            bytearray(size), size, socket.MSG_TRUNC | socket.MSG_DONTWAIT)),
        (f"read {size}", lambda end: without_blocking(end, lambda fd: os.read(fd, size))),
        (f"readv {size}", lambda end: without_blocking(
            end, lambda fd: scattered(lambda buffers: os.readv(fd, buffers))))])


def _selected(end):
    with select.epoll() as poller:
        poller.register(end, select.EPOLLIN | select.EPOLLOUT | select.EPOLLRDHUP)
        return [len(each) for each in select.select([end], [end], [end], 0)], [
            mask for _, mask in poller.poll(0)]


def _is_over(end):
    return end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _TCP_CLOSE


def _flood(writer, reader, size, gulp):
    """Fill the buffers and empty them, in turn. Return all that was read."""
    payload, got = memoryview(rig.data(size)), bytearray()
    wanted = rig.unread(reader) + size
    while len(got) < wanted:
        try:
            while payload:
                payload = payload[writer.send(payload, socket.MSG_DONTWAIT):]
        except BlockingIOError:
            pass
        if select.select([reader], [writer] if payload else [], [])[0]:
            got += reader.recv(gulp)
    return got


class _Trial:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.history = []
        # For each side, the kernel's end and the layer's.
        self.sides = list(map(list, zip(rig.fresh_pair(rig.kernel_socket, rig.kernel_accept),
                                        rig.fresh_pair())))
        self.marker = rig.fresh_pair(rig.kernel_socket, rig.kernel_accept)
        self.shut = [set(), set()]
        for kernels, layers in self.sides:
            kernels.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            layers.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, self.chance.randint(0, 1))
            for end in (kernels, layers):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 200 * KIB)

    def story(self, finding):
        return "\n".join([*self.history, finding])

    def is_open(self, side):
        return self.sides[side][0].fileno() >= 0

    def state(self, world):
        return [(rig.events(ends[world]), rig.unread(ends[world]), _is_over(ends[world]))
                for side, ends in enumerate(self.sides) if self.is_open(side)]

    def settle(self):
        def has_sent_all(end):
            return _is_over(end) or fcntl.ioctl(end, _SIOCOUTQNSD, bytes(4)) == struct.pack("i", 0)

        rig.until(lambda: all(has_sent_all(ends[0]) for side, ends in enumerate(self.sides)
                              if self.is_open(side)))
        # A CPU's packets stay in order, so these come behind the last call's and their answers.
        for sender, receiver in (self.marker, self.marker[::-1]):
            sender.send(b".")
            receiver.recv(1)
        rig.until(lambda: self.state(0) == self.state(1), lambda: self.story(
            f"the kernel has {self.state(0)}, and the layer {self.state(1)}"))

    def compare(self, name, action):
        def outcome(world):
            try:
                result = action(world)
            except OSError as error:
                result = errno.errorcode[error.errno]
            return result, signal.sigtimedwait([signal.SIGPIPE], 0) is not None

        self.history.append(name)
        kernels, layers = outcome(0), outcome(1)
        assert kernels == layers, self.story(f"kernel: {kernels!r:.200}\nlayer: {layers!r:.200}")
        self.settle()

    def copy(self, side, world):
        with self.sides[side][world] as old:
            self.sides[side][world] = rig.cleanup.enter_context(old.dup())

    def step(self, may_end):
        chance = self.chance
        side = chance.choice([side for side in (0, 1) if self.is_open(side)])
        ours, theirs, shut = self.sides[side], self.sides[1 - side], self.shut[side]
        is_heard = self.is_open(1 - side) and socket.SHUT_RD not in self.shut[1 - side]
        kind, = chance.choices(["write", "read", "select", "error", "dup", "flood", "end"],
                               [10, 10, 2, 1, 1, 0.3, 3 * may_end])
        if kind == "write":
            # How much of a longer write gets out before the reset is a matter of timing.
            waiting = rig.unread(theirs[0]) if self.is_open(1 - side) else 0
            name, call = _writing(chance, min(_MOST_UNREAD - waiting, MIB if is_heard else 1000))
        elif kind == "read":
            name, call = _reading(chance, rig.unread(ours[0]),
                                  rig.events(ours[0]) & select.POLLRDHUP)
        elif kind == "select":
            name, call = kind, _selected
        elif kind == "error":
            name, call = kind, lambda end: end.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        elif kind == "dup":
            return self.compare(f"{side}: dup", lambda world: self.copy(side, world))
        elif kind == "flood":
            size, gulp = chance.randint(1, 3 * MIB // 2), chance.randint(10 * KIB, MIB)
            if is_heard and socket.SHUT_WR not in shut:
                self.compare(f"{side}: flood {size}",
                             lambda world: _flood(ours[world], theirs[world], size, gulp))
            return
        elif chance.random() < 0.6:
            how = chance.choice([socket.SHUT_WR, socket.SHUT_WR, socket.SHUT_RD, socket.SHUT_RDWR])
            shut.update([socket.SHUT_RD, socket.SHUT_WR] if how == socket.SHUT_RDWR else [how])
            name, call = f"shutdown {how}", lambda end: end.shutdown(how)
        else:
            name, call = chance.choice([("close", socket.socket.close)] * 3
                                       + [("abort", rig.abort)])
        self.compare(f"{side}: {name}", lambda world: call(ours[world]))

    def run(self):
        for _ in range(self.chance.choice([0, 0, 10])):
            self.step(may_end=False)
        # The upgrade waits for each end to read what the other has sent before it.
        for side, ends in enumerate(self.sides):
            self.compare(f"{side}: read all",
                         lambda world: ends[world].recv(MIB, socket.MSG_DONTWAIT))
        self.history.append("upgrade")
        rig.upgrade(*(layers for _, layers in self.sides))
        calm = self.chance.randint(0, _STEPS * 2 // 3)
        for number in range(_STEPS):
            if self.is_open(0) or self.is_open(1):
                self.step(may_end=number >= calm)


class _Remote:
    """A process that has one end of each connection, and does with them what it is told."""

    def __init__(self, ends, others):
        ours, self.orders = socket.socketpair(type=socket.SOCK_SEQPACKET)
        rig.cleanup.enter_context(self.orders)
        with ours:
            self.id = rig.fork(self.serve, ours, ends, others)
        self.is_stopped, self.has_ended = False, False
        rig.cleanup.callback(lambda: self.has_ended or self.kill())

    def serve(self, orders, ends, others):
        for each in others:
            each.close()
        rig.upgrade(ends[1])
        while True:
            name, *arguments = pickle.loads(orders.recv(KIB))
            orders.send(pickle.dumps([self.outcome(name, end, arguments) for end in ends]))

    def outcome(self, name, end, arguments):
        try:
            return getattr(self, f"do_{name}")(end, *arguments)
        except OSError as error:
            return errno.errorcode[error.errno]

    def do_write(self, end, size, start):
        return end.sendall(rig.data(size, start))

    def do_read(self, end, size):
        got = end.recv(size, socket.MSG_WAITALL)
        return len(got), zlib.crc32(got)

    def do_close(self, end):
        return end.close()

    def do_fork(self, end, name, *arguments):
        """Have a child make the call."""
        outlet, inlet = os.pipe()
        child = rig.fork(lambda: os.write(inlet, pickle.dumps(self.outcome(name, end, arguments))))
        rig.reap(child)
        os.close(inlet)
        with open(outlet, "rb") as answer:
            return pickle.load(answer)

    def ask(self, *order):
        self.orders.send(pickle.dumps(order))
        return pickle.loads(self.orders.recv(KIB))

    def toggle(self):
        os.kill(self.id, signal.SIGCONT) if self.is_stopped else rig.stop(self.id)
        self.is_stopped = not self.is_stopped

    def kill(self):
        self.has_ended = True
        rig.kill(self.id)


class _ProcessTrial:
    """An end has read all before it dies, since whether TCP resets is otherwise down to timing."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.history = []
        sides = list(zip(rig.fresh_pair(rig.kernel_socket, rig.kernel_accept), rig.fresh_pair()))
        self.remotes = [_Remote(sides[side], sides[1 - side]) for side in (0, 1)]
        for end in (*sides[0], *sides[1]):
            end.close()
        self.written, self.unread = [0, 0], [0, 0]

    def compare(self, side, *order):
        self.history.append(f"{side}: {order}")
        kernels, layers = self.remotes[side].ask(*order)
        assert kernels == layers, "\n".join([*self.history, f"kernel: {kernels}, layer: {layers}"])

    def toggle(self, side):
        self.history.append(f"{side}: stop or go on")
        self.remotes[side].toggle()

    def write(self, side, *prefix):
        size = _size(self.chance, _MOST_UNREAD - self.unread[1 - side])
        self.compare(side, *prefix, "write", size, self.written[side])
        self.written[side] += size
        self.unread[1 - side] += size

    def read(self, side, size, *prefix):
        if size:
            self.compare(side, *prefix, "read", size)
        self.unread[side] -= size

    def step(self, may_fork):
        side = self.chance.randint(0, 1)
        kind, = self.chance.choices(["write", "read", "stop", "fork"], [10, 6, 1, 1])
        # A child's call would wait for a peer that is stopped.
        may_fork &= not self.remotes[1 - side].is_stopped
        prefix = ["fork"] if may_fork and self.chance.random() < 0.1 else []
        if kind == "stop":
            self.toggle(side)
        elif self.remotes[side].is_stopped:
            return
        elif kind == "fork":
            self.compare(side, "fork", "close")
        elif kind == "write":
            self.write(side, *prefix)
        else:
            self.read(side, _size(self.chance, self.unread[side]), *prefix)

    def end(self, side):
        other = 1 - side
        if self.remotes[side].is_stopped:
            self.toggle(side)
        self.read(side, self.unread[side])
        for _ in range(self.chance.randint(0, 5)):
            self.write(side)
        closes = self.chance.random() < 0.3
        if closes:
            self.compare(side, "close")
        self.history.append(f"{side}: kill")
        self.remotes[side].kill()
        if self.remotes[other].is_stopped:
            self.toggle(other)
        self.read(other, _size(self.chance, self.unread[other]))
        self.compare(other, "read", MIB)
        self.compare(other, "read", 1)

    def run(self):
        # Each answers once it is upgraded.
        for side in (0, 1):
            self.compare(side, "write", 0, 0)
        may_fork = self.chance.random() < 0.4
        for _ in range(self.chance.randint(0, _STEPS)):
            self.step(may_fork)
        self.end(self.chance.randint(0, 1))


def run_with_processes(seed):
    _ProcessTrial(seed).run()


def run(seed):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    # The layer's threads start now, and so keep all CPUs.
    for end in rig.pair() if not run.has_begun else ():
        end.close()
    run.has_begun = True
    cpus = os.sched_getaffinity(0)
    rig.cleanup.callback(os.sched_setaffinity, 0, cpus)
    os.sched_setaffinity(0, [sorted(cpus)[seed % len(cpus)]])
    _Trial(seed).run()


run.has_begun = False
