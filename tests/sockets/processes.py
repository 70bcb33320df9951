# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""fork, exec and exit, and the other uses that take a connection back to TCP."""

import ctypes
import errno
import os
import select
import signal
import socket
import struct
import subprocess
import threading
import time

import rig
from rig import KIB, MIB, data, expect, expect_to_end, fails, fork, pair, reap, thread


def _echo(end):
    while piece := end.recv(64 * KIB):
        end.sendall(piece)


def _expect_echo(end, before=b""):
    with thread(expect_to_end, end, before + data(300 * KIB, 5)):
        end.sendall(data(300 * KIB, 5))
        end.shutdown(socket.SHUT_WR)


def _with_unread_bytes():
    """Return a pair whose server has read some bytes, and the rest that wait for it."""
    client, server = pair()
    client.sendall(data(100 * KIB))
    expect(server, data(1000))
    rig.until(lambda: rig.unread(server) == 100 * KIB - 1000)
    return client, server, data(100 * KIB - 1000, 1000)


def case_a_child_upgrades_what_its_parent_accepted():
    pair()  # so that the child inherits verbs objects, which it cannot use
    child, client = rig.child_as_server(_echo)
    assert rig.is_upgraded(client)
    _expect_echo(client)
    reap(child)


def case_a_child_takes_over_with_the_unread_bytes():
    for parent_closes in (True, False):
        client, server, rest = _with_unread_bytes()
        child = fork(lambda: (_echo(server), server.shutdown(socket.SHUT_WR)))
        if parent_closes:
            server.close()
        _expect_echo(client, rest)
        reap(child)


def case_a_child_that_leaves_it_alone_changes_nothing():
    client, server, rest = _with_unread_bytes()
    reap(fork(server.close))
    subprocess.run(["true"], check=True)
    expect(server, rest)
    assert rig.is_upgraded(server)


def case_exec_goes_back_to_tcp():
    client, server, rest = _with_unread_bytes()
    with subprocess.Popen(["cat"], stdin=server, stdout=server, env={}) as cat:
        server.close()
        _expect_echo(client, rest)
    assert cat.returncode == 0


def case_exec_in_the_process_that_upgraded():
    def become_cat(end):
        expect(end, b"first")
        end.sendall(b"hello")
        end.set_inheritable(True)
        os.execve("/bin/bash", ["bash", "-c", f"cat <&{end.fileno()} >&{end.fileno()}"], {})

    child, client = rig.child_as_server(become_cat)
    client.sendall(b"first, second")
    _expect_echo(client, b"hello, second")
    reap(child)


def case_passing_the_descriptor_goes_back_to_tcp():
    client, server, rest = _with_unread_bytes()
    here, there = (rig.cleanup.enter_context(each) for each in socket.socketpair())
    with rig.logs("leaves iWARP: the program passes its descriptor on"):
        socket.send_fds(here, [b"."], [server.fileno()])
    server.close()
    with socket.socket(fileno=socket.recv_fds(there, 1, 1)[1][0]) as passed:
        client.sendall(b"more")
        expect(passed, rest + b"more")


def case_passing_it_by_syscall_does_too():
    client, server = pair()
    here, there = (rig.cleanup.enter_context(each) for each in socket.socketpair(
        type=socket.SOCK_DGRAM))
    rights = ctypes.create_string_buffer(struct.pack(
        "Niii", socket.CMSG_LEN(4), socket.SOL_SOCKET, socket.SCM_RIGHTS, server.fileno()))
    message = ctypes.create_string_buffer(struct.pack(
        "32xPN16x", ctypes.addressof(rights), socket.CMSG_LEN(4)))
    with rig.logs("leaves iWARP: the program passes its descriptor on"):
        assert rig.syscall("sendmmsg", here.fileno(), message, 1, 0) == 1
    server.close()
    with socket.socket(fileno=socket.recv_fds(there, 1, 1)[1][0]) as passed:
        passed.sendall(b"more")
    expect_to_end(client, b"more")


def case_stdio_splice_and_urgent_data_go_back_to_tcp():
    libc = rig.libc
    libc.fdopen.restype = ctypes.c_void_p
    client, server, rest = _with_unread_bytes()
    stream = ctypes.c_void_p(libc.fdopen(server.detach(), b"r"))
    room = ctypes.create_string_buffer(len(rest))
    assert libc.fread(room, 1, len(rest), stream) == len(rest) and room.raw == rest
    libc.fclose(stream)

    client, server, rest = _with_unread_bytes()
    outlet, inlet = os.pipe()
    moved = os.splice(server.fileno(), inlet, 100)
    assert os.read(outlet, 100) == rest[:moved]
    expect(server, rest[moved:])
    os.close(outlet), os.close(inlet)

    client, server, rest = _with_unread_bytes()
    client.send(b"!", socket.MSG_OOB)
    expect(server, rest)
    rig.until(lambda: rig.events(server) & 2)
    assert server.recv(1, socket.MSG_OOB) == b"!"


def case_a_child_reads_what_a_peer_that_has_closed_left():
    client, server = pair()
    sent = rig.fill(client)
    expect(server, data(1000))
    with rig.logs("bytes sent, 0 received"):
        client.close()
    reap(fork(expect_to_end, server, data(sent - 1000, 1000)))


def case_a_write_behind_the_layers_back_resets_it():
    def stray():
        client, server = rig.fresh_pair()
        rig.upgrade(server, client)
        assert rig.unseen("write", client.fileno(), b"stray", 5) == 5
        return server

    # In some, the bytes overtake the message that says where the client's stream moves to iWARP.
    count = 20
    with rig.logs("is reset: the program wrote to it in a way that the sockets layer does not see",
                  count):
        servers = [stray() for _ in range(count)]
    for server in servers:
        with fails(errno.ECONNRESET):
            server.recv(10)


def case_syscall_reads_and_writes():
    client, server = pair()
    room = ctypes.create_string_buffer(10)
    assert rig.syscall("write", client.fileno(), b"one", 3) == 3
    assert rig.syscall("sendto", client.fileno(), b"two", 3, 0, None, 0) == 3
    expect(server, b"onetwo")
    server.sendall(b"three")
    assert rig.syscall("read", client.fileno(), room, 2) == 2 and room.value == b"th"
    assert rig.syscall("recvfrom", client.fileno(), room, 3, socket.MSG_WAITALL, None, None) == 3
    assert room.value == b"ree" and rig.is_upgraded(server)


def case_a_number_that_was_reused_unseen_is_not_the_connection():
    client, server = pair()
    here, there = (rig.cleanup.enter_context(each) for each in socket.socketpair())
    rig.unseen("dup3", here.fileno(), client.fileno(), 0)
    os.write(client.fileno(), b"for the new file")
    expect_to_end(server, b"")
    expect(there, b"for the new file")

    client, server = pair()
    source, target = (rig.cleanup.enter_context(open(os.memfd_create("file"), "rb")).fileno()
                      for _ in range(2))
    os.pwrite(source, b"copied", 0)
    rig.unseen("dup3", target, client.fileno(), 0)
    assert os.sendfile(client.fileno(), source, 0, 6) == 6 and os.pread(target, 9, 0) == b"copied"


def case_last_bytes_arrive():
    for ending in (lambda end: None, lambda end: rig.libc.exit(0), socket.socket.close):
        def write_and_end(end):
            end.sendall(data(MIB - 50))
            for byte in data(50, MIB - 50):
                end.send(bytes([byte]))
            ending(end)

        child, client = rig.child_as_server(write_and_end)
        reap(child)
        expect_to_end(client, data(MIB))


def case_a_close_by_syscall_frees_the_number():
    client, server = pair()
    outlet, inlet = os.pipe()
    client.sendall(b"last")
    number = client.detach()
    assert rig.syscall("close", number) == 0
    expect_to_end(server, b"last")
    with open(f"/proc/self/fd/{inlet}", "wb", buffering=0) as reopened:
        reopened.write(b"for the pipe")
    assert os.read(outlet, 100) == b"for the pipe"
    os.close(outlet), os.close(inlet)
    with fails(errno.EBADF):
        rig.syscall("close", -1)


def case_a_daemon_keeps_its_connection():
    def go_to_background(end):
        expect(end, b"first")
        rig.checked(rig.libc.daemon(1, 1))
        _echo(end)

    child, client = rig.child_as_server(go_to_background)
    client.sendall(b"first, second")
    reap(child)
    _expect_echo(client, b", second")


def case_a_child_adds_nothing_to_its_parents_epoll_set():
    client, server, rest = _with_unread_bytes()
    poller = rig.cleanup.enter_context(select.epoll())
    poller.register(server, select.EPOLLIN)
    child = fork(lambda: (expect(server, rest), server.sendall(b"taken"), signal.pause()))
    poller.unregister(server)
    server.close()
    expect(client, b"taken")
    client.sendall(b"more")
    found = poller.poll(rig.MOMENT)
    rig.kill(child)
    assert found == []


def case_a_child_that_waits_on_the_set_has_its_connections():
    def wait_in_child():
        expect(server, rest)
        server.sendall(b"taken")
        assert poller.poll() == [(server.fileno(), select.EPOLLIN)]

    client, server, rest = _with_unread_bytes()
    poller = rig.cleanup.enter_context(select.epoll())
    poller.register(server, select.EPOLLIN)
    child = fork(wait_in_child)
    expect(client, b"taken")
    client.sendall(b"more")
    reap(child)


def case_a_spent_shot_stays_spent_back_on_tcp():
    client, server, rest = _with_unread_bytes()
    rearmed, removed = (rig.cleanup.enter_context(select.epoll()) for _ in range(2))
    for poller in (rearmed, removed):
        poller.register(server, select.EPOLLIN | select.EPOLLONESHOT)
        assert poller.poll() == [(server.fileno(), select.EPOLLIN)]
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
    expect(server, rest)
    rig.abort(client)
    rig.until(lambda: rig.events(server) & select.POLLHUP)
    assert rearmed.poll(0) == removed.poll(0) == []
    with fails(errno.EEXIST):
        rearmed.register(server, select.EPOLLIN)
    rearmed.modify(server, select.EPOLLIN | select.EPOLLONESHOT)
    assert [fd for fd, _ in rearmed.poll(0)] == [server.fileno()]
    removed.unregister(server)
    with fails(errno.ENOENT):
        removed.unregister(server)


def _cancel_this_thread():
    rig.libc.pthread_self.restype = ctypes.c_ulong
    assert rig.libc.pthread_cancel(ctypes.c_ulong(rig.libc.pthread_self())) == 0


def case_sendfile_and_exit_are_no_cancellation_points():
    def send(end):
        file = os.memfd_create("source")
        os.pwrite(file, data(5000), 0)
        _cancel_this_thread()
        rig.libc.sendfile(end.fileno(), file, None, ctypes.c_size_t(5000))

    child, client = rig.child_as_server(send)
    expect_to_end(client, data(5000))
    reap(child)


def case_calls_that_do_not_wait_are_cancellation_points():
    def be_cancelled(end):
        poller = select.epoll()
        poller.register(end, select.EPOLLOUT)
        _cancel_this_thread()
        call(end, poller)
        os._exit(1)

    for call in (lambda end, poller: end.send(b"."), lambda end, poller: rig.events(end),
                 lambda end, poller: poller.poll(0)):
        child, _ = rig.child_as_server(be_cancelled)
        reap(child)


def case_a_process_ends_with_its_last_thread():
    def leave_it_to_a_thread(end):
        threading.Thread(target=lambda: end.sendall(end.recv(5, socket.MSG_WAITALL))).start()
        rig.libc.pthread_exit(None)

    child, client = rig.child_as_server(leave_it_to_a_thread)
    time.sleep(5 * rig.MOMENT)
    client.sendall(b"still")
    expect_to_end(client, b"still")
    reap(child)


def case_a_writer_that_is_stopped_while_it_hands_over_repeats_nothing():
    def write(end):
        # The reader must have seen the upgrade before it is stopped.
        expect(end, b"!")
        end.sendall(data(1000))
        os.kill(os.getpid(), signal.SIGSTOP)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        end.sendall(data(1000, 1000))

    def read(end):
        end.sendall(b"!")
        os.read(outlet, 1)
        expect(end, data(1000))
        time.sleep(rig.MOMENT)
        os.kill(writer, signal.SIGCONT)
        expect_to_end(end, data(1000, 1000))

    def start(action, ours, theirs):
        return rig.fork(lambda: (theirs.close(), action(*rig.upgrade(ours))))

    outlet, inlet = os.pipe()
    client, server = rig.fresh_pair()
    writer = start(write, client, server)
    reader = start(read, server, client)
    client.close(), server.close()
    assert os.WIFSTOPPED(os.waitpid(writer, os.WUNTRACED)[1])
    rig.stop(reader)
    with rig.logs("leaves iWARP"):
        os.kill(writer, signal.SIGCONT)
    time.sleep(rig.MOMENT)
    rig.stop(writer)
    os.kill(reader, signal.SIGCONT)
    # Longer than the layer waits for the last messages of a peer that leaves.
    time.sleep(6)
    os.write(inlet, b".")
    reap(reader), reap(writer)
    os.close(outlet), os.close(inlet)
