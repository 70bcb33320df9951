# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Blocking, waiting, signals and threads on upgraded connections."""

import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import struct
import threading
import time

import rig
from rig import KIB, MIB, MOMENT, data, expect, expect_to_end, fails, pair, thread


def _later(action, *arguments):
    time.sleep(MOMENT)
    action(*arguments)


def case_one_write_larger_than_the_buffers():
    client, server = pair()
    with thread(expect, server, data(3 * MIB + 1)):
        assert client.send(data(3 * MIB + 1)) == 3 * MIB + 1


def case_both_ways_at_once():
    ends = pair()
    with thread(ends[0].sendall, data(2 * MIB)), thread(ends[1].sendall, data(2 * MIB, 7)):
        with thread(expect, ends[0], data(2 * MIB, 7)):
            expect(ends[1], data(2 * MIB))


def case_small_writes_arrive_without_another_call():
    client, server = pair()
    for byte in data(300):
        client.send(bytes([byte]))
    expect(server, data(300))


def case_a_stream_of_small_writes_goes_on_whole():
    """It moves to TCP on the way, unless the machine is so busy that it gains nothing there."""
    client, server = pair()
    with thread(expect, server, data(10) * 3000):
        for piece in [data(10)] * 3000:
            client.send(piece)
    assert rig.is_upgraded(client)


def case_a_slow_reader_stops_the_writer():
    client, server = pair()
    sent = rig.fill(client)
    time.sleep(MOMENT)
    assert sent == MIB and rig.fill(client) == 0
    assert not rig.events(client) & select.POLLOUT
    expect(server, data(sent))
    assert select.select([], [client], [])[1] == [client]


def case_time_outs():
    client, server = pair()
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        client.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", 0, 40000))
    start = time.monotonic()
    with fails(errno.EAGAIN):
        client.recv(1)
    assert time.monotonic() - start >= 0.04
    server.send(b"part")
    rig.until(lambda: rig.unread(client) == 4)
    assert client.recv(10, socket.MSG_WAITALL) == b"part"
    assert client.send(data(2 * MIB)) == MIB
    with fails(errno.EAGAIN):
        client.send(b"x")
    assert select.select([client], [client], [client], 0.01) == ([], [], [])
    expect(server, data(MIB))


def _under_signals(call, restart, finish=None):
    """Return the result and errno of a C call that gets signals until it ends, or ten of them."""
    over, target = threading.Event(), threading.get_ident()

    def pester():
        for count in range(1, 1 << 30):
            if over.wait(0.005):
                return
            signal.pthread_kill(target, signal.SIGUSR1)
            if finish and count == 10:
                return finish()

    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.siginterrupt(signal.SIGUSR1, not restart)
    with thread(pester):
        result = call(), ctypes.get_errno()
        over.set()
    return result


def case_signals():
    client, server = pair()
    libc, fd, room = rig.libc, client.fileno(), ctypes.create_string_buffer(64)
    poller = rig.cleanup.enter_context(select.epoll())
    poller.register(fd, select.EPOLLIN)
    wish = ctypes.create_string_buffer(struct.pack("ihh", fd, select.POLLIN, 0))

    assert _under_signals(lambda: libc.read(fd, room, 9), False) == (-1, errno.EINTR)
    assert _under_signals(lambda: libc.read(fd, room, 9), True, lambda: server.send(b"hi"))[0] == 2
    assert room.value == b"hi"
    assert _under_signals(lambda: libc.poll(wish, 1, -1), True) == (-1, errno.EINTR)
    assert _under_signals(lambda: libc.epoll_wait(poller.fileno(), room, 1, -1),
                          True) == (-1, errno.EINTR)
    assert _under_signals(lambda: libc.write(fd, data(2 * MIB), 2 * MIB), False)[0] == MIB
    expect(server, data(MIB))
    server.send(b"part")
    rig.until(lambda: rig.unread(client) == 4)
    assert _under_signals(lambda: libc.recv(fd, room, 9, socket.MSG_WAITALL), True)[0] == 4


def case_sigpipe_ends_the_program():
    def write_after_shutdown():
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        client, _ = pair()
        client.shutdown(socket.SHUT_WR)
        client.send(b"x")

    rig.reap(rig.fork(write_after_shutdown), -signal.SIGPIPE)


def case_half_close():
    client, server = pair()
    client.sendall(data(100 * KIB))
    client.shutdown(socket.SHUT_WR)
    expect_to_end(server, data(100 * KIB))
    assert rig.is_upgraded(server)
    with thread(expect_to_end, client, data(2 * MIB)):
        server.sendall(data(2 * MIB))
        server.close()


def case_a_write_after_the_peers_close_leaves_the_end_of_file():
    for _ in range(8):
        client, server = pair()
        client.close()
        server.send(b"late")
        rig.until(lambda: rig.events(server) & select.POLLHUP)
        assert server.recv(1) == b""


def case_a_close_after_shutting_down_reading_sends_its_fin_at_once():
    for _ in range(8):
        client, server = pair()
        server.shutdown(socket.SHUT_RD)
        server.close()
        client.send(b"x")
        rig.until(lambda: rig.events(client) & select.POLLERR)
        with fails(errno.EPIPE):
            client.send(b"x", socket.MSG_NOSIGNAL)


def case_what_ends_a_sleeping_read():
    client, server = pair()
    with thread(_later, client.shutdown, socket.SHUT_RD):
        assert client.recv(1) == b""
    with thread(_later, client.close):
        assert server.recv(1) == b""
    client, server = pair()
    with thread(_later, rig.abort, client), fails(errno.ECONNRESET):
        server.recv(1)


def case_a_close_ends_the_peers_sleeping_write():
    client, server = pair()
    rig.fill(client)
    with thread(_later, server.close), fails(errno.ECONNRESET, errno.EPIPE):
        client.sendall(data(64 * MIB))


def case_waits_mix_with_other_descriptors():
    client, server = pair()
    pipe, into_pipe = (rig.cleanup.enter_context(each) for each in socket.socketpair())
    poller, epoller = select.poll(), rig.cleanup.enter_context(select.epoll())
    for each in (server, pipe):
        poller.register(each, select.POLLIN)
        epoller.register(each, select.EPOLLIN)
    for wait in (lambda: [each.fileno() for each in select.select([server, pipe], [], [])[0]],
                 lambda: [fd for fd, _ in poller.poll()], lambda: [fd for fd, _ in epoller.poll()]):
        for writer, reader in ((client, server), (into_pipe, pipe)):
            with thread(_later, writer.send, b"x"):
                assert wait() == [reader.fileno()]
            expect(reader, b"x")
        client.send(b"y")
        into_pipe.send(b"y")
        rig.until(lambda: rig.unread(server))
        assert sorted(wait()) == sorted([server.fileno(), pipe.fileno()])
        expect(server, b"y")
        expect(pipe, b"y")


def case_epoll_level_edge_and_one_shot():
    client, server = pair()
    readable = [(server.fileno(), select.EPOLLIN)]
    level, edge, once = (rig.cleanup.enter_context(select.epoll()) for _ in range(3))
    for poller, mode in ((level, 0), (edge, select.EPOLLET), (once, select.EPOLLONESHOT)):
        poller.register(server, select.EPOLLIN | mode)
        assert poller.poll(0) == []
    with fails(errno.EEXIST):
        level.register(server)
    with fails(errno.ENOENT):
        level.modify(client, select.EPOLLIN)

    client.send(b"a")
    assert [each.poll() for each in (level, edge, once)] == [readable] * 3
    assert [each.poll(0.01) for each in (level, edge, once)] == [readable, [], []]
    client.send(b"b")
    assert (edge.poll(), once.poll(0)) == (readable, [])
    once.modify(server, select.EPOLLIN | select.EPOLLONESHOT)
    assert once.poll(0) == readable
    expect(server, b"ab")
    assert level.poll(0) == []

    edge.modify(server, select.EPOLLOUT | select.EPOLLET)
    sent = rig.fill(server)
    assert edge.poll(0) == []
    with thread(_later, expect, client, data(sent)):
        assert edge.poll() == [(server.fileno(), select.EPOLLOUT)]

    # The kernel's set takes over.
    client.close()
    assert level.poll() == readable and server.recv(1) == b""
    server.close()
    assert level.poll(0) == []


def case_an_epoll_interest_lasts_as_long_as_any_copy():
    client, server = pair()
    poller = rig.cleanup.enter_context(select.epoll())
    poller.register(server, select.EPOLLIN)
    readable = [(server.fileno(), select.EPOLLIN)]
    with server.dup() as copy:
        server.close()
        client.send(b"a")
        assert poller.poll(rig.PATIENCE) == readable
        expect(copy, b"a")
        with rig.logs("carried over iWARP: 0 bytes sent, 1 received"):
            client.close()
        assert poller.poll(rig.PATIENCE) == readable
    assert poller.poll(0) == []


def case_corked_writes_arrive_without_another_call():
    client, server = pair()
    for byte in data(300):
        client.send(bytes([byte]), socket.MSG_MORE)
    expect(server, data(300))
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
    client.sendall(data(300))
    expect(server, data(300))


def case_an_epoll_set_inside_another():
    client, server = pair()
    inner, outer = (rig.cleanup.enter_context(select.epoll()) for _ in range(2))
    inner.register(server, select.EPOLLIN)
    outer.register(inner, select.EPOLLIN)
    assert (inner.poll(0), outer.poll(0)) == ([], [])
    with thread(_later, client.send, b"x"):
        assert outer.poll() == [(inner.fileno(), select.EPOLLIN)]
    assert inner.poll(0) == [(server.fileno(), select.EPOLLIN)]


def case_several_messages_in_a_call():
    client, server = pair()

    def messages(*buffers):
        pieces = [(ctypes.c_size_t * 2)(ctypes.addressof(each), len(each)) for each in buffers]
        headers = (ctypes.c_size_t * 8 * len(buffers))(
            *((0, 0, ctypes.addressof(piece), 1) for piece in pieces))
        rig.cleanup.callback(lambda: (buffers, pieces))
        return headers

    out = messages(*(ctypes.create_string_buffer(word, len(word)) for word in (b"one", b"three")))
    rooms = [ctypes.create_string_buffer(size) for size in (2, 6, 4)]
    back = messages(*rooms)
    assert rig.libc.sendmmsg(client.fileno(), out, 2, 0) == 2
    rig.until(lambda: rig.unread(server) == 8)
    assert rig.libc.recvmmsg(server.fileno(), back, 3, socket.MSG_DONTWAIT, None) == 2
    assert [each[7] for each in (*out, *back)] == [3, 5, 2, 6, 0]
    assert [room.value for room in rooms] == [b"on", b"ethree", b""]


def case_sendfile_moves_the_files_position():
    client, server = pair()
    file = rig.cleanup.enter_context(open(os.memfd_create("file"), "w+b", buffering=0))
    file.write(data(2 * MIB))
    file.seek(3)
    client.setblocking(False)
    sent = os.sendfile(client.fileno(), file.fileno(), None, 9 * MIB)
    assert 0 < sent == file.tell() - 3 <= MIB
    client.setblocking(True)
    with thread(expect, server, data(2 * MIB - 3, 3)):
        assert os.sendfile(client.fileno(), file.fileno(), None, 9 * MIB) == 2 * MIB - 3 - sent


def case_threads_share_one_connection():
    client, server = pair()
    got = []

    def read():
        while piece := server.recv(1000):
            got.append(piece)

    def write(letter):
        for _ in range(200):
            client.sendall(letter * 777)

    with thread(read), thread(read):
        with thread(write, b"a"), thread(write, b"b"):
            write(b"c")
        client.shutdown(socket.SHUT_WR)
    whole = b"".join(got)
    assert [whole.count(letter) for letter in (b"a", b"b", b"c", b"")] == [
        155400, 155400, 155400, 3 * 155400 + 1]


def _write_while(client, server, change):
    """Another thread changes the writer's descriptor. Exactly the bytes that were taken arrive."""
    # No other file will get so high a number.
    fd, sent, got = fcntl.fcntl(client, fcntl.F_DUPFD, 900), [0], []
    client.close()

    def write():
        with fails(errno.EBADF):
            while True:
                sent[0] += os.write(fd, data(6000, sent[0]))

    with thread(lambda: got.extend(iter(lambda: server.recv(MIB), b""))), thread(write):
        rig.until(lambda: sent[0] > 100 * KIB)
        change(fd)
    assert b"".join(got) == data(sent[0])
    return fd


def case_a_close_in_another_thread_lets_no_write_past_the_layer():
    with open(os.devnull) as unwritable:
        for _ in range(12):
            _write_while(*pair(), os.close)
            os.close(_write_while(*pair(), lambda fd: os.dup2(unwritable.fileno(), fd)))


def case_the_rest_of_a_sendfile_stays_off_the_numbers_next_owner():
    client, server = pair()
    other, its_peer = (rig.cleanup.enter_context(each) for each in socket.socketpair())
    file, sent = os.memfd_create("file"), []
    rig.cleanup.callback(os.close, file)
    os.ftruncate(file, 64 * MIB)
    with thread(lambda: sent.append(os.sendfile(client.fileno(), file, 0, 64 * MIB))):
        expect(server, bytes(MIB))
        other.setblocking(False)
        os.dup2(other.fileno(), client.fileno())
        got = sum(map(len, iter(lambda: server.recv(MIB), b"")))
    assert sent == [MIB + got] and rig.unread(its_peer) == 0


def case_an_epoll_set_with_more_connections_than_a_thread_polls():
    pairs = [rig.fresh_pair() for _ in range(20)]
    ends = {end.fileno(): end for end in rig.upgrade(*(end for ends in pairs for end in ends))}
    with select.epoll() as poller:
        for fd in ends:
            poller.register(fd, select.EPOLLIN)
        for _ in range(3):
            for fd, end in ends.items():
                end.sendall(data(5000, fd))
            wanted = {one.fileno(): data(5000, other.fileno())
                      for both in pairs for one, other in (both, both[::-1])}
            while wanted:
                ready = poller.poll(rig.PATIENCE)
                assert ready
                for fd, _ in ready:
                    expect(ends[fd], wanted.pop(fd))


def case_nothing_is_left_behind():
    def census():
        with open("/proc/self/maps") as maps:
            buffers = sum(int(stop, 16) - int(start, 16) >= 2 * MIB and "rw-p 00000000" in line
                          for line in maps for start, stop in [line.split()[0].split("-")])
        return len(os.listdir("/proc/self/fd")), buffers

    def cycle():
        with rig.logs("carried over iWARP: 1 bytes sent"):
            client, server = pair()
            client.send(b"x")
            client.close()
            expect_to_end(server, b"x")
            server.close()

    cycle()
    before = census()
    for _ in range(5):
        cycle()
    rig.until(lambda: all(now <= then for now, then in zip(census(), before)),
              lambda: f"{before} became {census()}")
