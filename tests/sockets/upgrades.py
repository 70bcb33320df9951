# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The upgrade itself: under way, with plain peers, and with callers that are not the peer."""

import errno
import fcntl
import os
import select
import socket
import struct
import threading
import time

import rig
from rig import KIB, data, expect, expect_to_end, fails, thread

_VERSION = 3
# Bytes written, whether a proof follows them, the rdma_cm port, and the urgent byte.
_ANSWER = struct.Struct("QIHH")
_READY = struct.Struct("Q")


def _converse(client, server):
    for writer, reader in ((client, server), (server, client)):
        writer.sendall(data(20 * KIB))
        expect(reader, data(20 * KIB))


def _finish_on_tcp(client, server):
    _converse(client, server)
    assert not rig.is_upgraded(client) and not rig.is_upgraded(server)
    client.shutdown(socket.SHUT_WR)
    expect_to_end(server, b"")
    server.close()
    expect_to_end(client, b"")


def case_in_the_middle_of_two_streams():
    client, server = rig.fresh_pair()
    enough, written, got = threading.Event(), {}, {}

    def write(end):
        while not enough.is_set():
            end.sendall(data(9973, written.setdefault(end, 0)))
            written[end] += 9973

    def read(end):
        while part := end.recv(30000):
            assert part == data(len(part), got.setdefault(end, 0))
            got[end] += len(part)

    with thread(read, client), thread(read, server):
        with thread(write, client), thread(write, server):
            rig.until(lambda: len(got) == 2)
            rig.upgrade(client, server)
            before = dict(written)
            rig.until(lambda: all(written[end] > before[end] + 100 * KIB for end in before))
            enough.set()
        client.shutdown(socket.SHUT_WR)
        server.shutdown(socket.SHUT_WR)
    assert (got[server], got[client]) == (written[client], written[server])


def _received(end):
    """Return TCP's count of bytes, which has the layer's too."""
    return struct.unpack("128xQ", end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136))[0]


def _waiting_for_the_server_to_read():
    """Return a pair whose client has had the urgent byte, and cannot yet send it back."""
    client, server = rig.fresh_pair()
    client.sendall(b"a")
    rig.libc.zwarp_upgrade(server.fileno(), 0)
    rig.until(lambda: _received(client) == 1)
    return client, server


def _upgraded_with_unread(sent):
    """Return a pair whose client has sent these bytes between its urgent byte and the token."""
    client, server = _waiting_for_the_server_to_read()
    server.sendall(b"b")
    expect(server, b"a")
    rig.until(lambda: _received(server) == 2)
    client.sendall(sent)
    expect(client, b"b")
    return rig.upgrade(client, server)


def case_no_urgent_byte_lies_behind_unread_ones():
    client, server = _waiting_for_the_server_to_read()
    time.sleep(rig.MOMENT)
    client.sendall(b"bc")
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
    rig.until(lambda: rig.unread(server) == 3)
    assert _received(server) == 3 and not rig.events(server) & select.POLLPRI
    expect(server, b"abc")
    _finish_on_tcp(client, server)


def case_a_program_that_asks_for_sigurg_stays_on_tcp():
    for side in (0, 1):
        ends = _waiting_for_the_server_to_read()
        with rig.logs("stays on TCP: the program asks for SIGURG"):
            fcntl.fcntl(ends[side], fcntl.F_SETOWN, os.getpid())
        expect(ends[1], b"a")
        _finish_on_tcp(*ends)


def case_bytes_wait_on_tcp_and_in_the_ring():
    client, server = _upgraded_with_unread(data(3000))
    client.sendall(data(4000, 3000))
    assert server.recv(7000, socket.MSG_PEEK | socket.MSG_WAITALL) == data(7000)
    assert rig.unread(server) == 7000
    assert server.recv(9000) == data(7000)


def case_after_a_connect_that_does_not_block():
    listener, client = rig.listen(), rig.new_socket()
    poller = rig.cleanup.enter_context(select.epoll())
    client.setblocking(False)
    client.bind((rig.CLIENT, 0))
    poller.register(client, select.EPOLLOUT | select.EPOLLET)
    with fails(errno.EINPROGRESS):
        client.connect(listener.getsockname())
    assert poller.poll() == [(client.fileno(), select.EPOLLOUT)]
    assert client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == 0
    client.setblocking(True)
    _converse(*rig.upgrade(client, rig.accept(listener)))


def case_a_refused_connect():
    closed, client = rig.new_socket(), rig.new_socket()
    closed.bind((rig.SERVER, 0))
    client.settimeout(rig.PATIENCE)
    with fails(errno.ECONNREFUSED):
        client.connect(closed.getsockname())


def case_a_plain_server_gets_no_byte_and_no_call():
    listener = rig.listen()
    client, server = rig.call(listener), rig.kernel_accept(listener)
    _converse(client, server)
    time.sleep(rig.MOMENT)
    assert select.select([listener, server], [], [], 0)[0] == []
    _finish_on_tcp(client, server)


def _with_a_service_on_the_clients_port():
    listener, client, service = rig.listen(), rig.kernel_socket(), rig.kernel_socket()
    for each in (client, service):
        each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    client.bind((rig.CLIENT, 0))
    service.bind(client.getsockname())
    service.listen(0)
    client.connect(listener.getsockname())
    return client, rig.accept(listener), service


def case_an_unrelated_service_gets_no_byte():
    client, server, service = _with_a_service_on_the_clients_port()
    _converse(client, server)
    probe = rig.kernel_accept(service)
    with rig.logs("stays on TCP: the greeting is not for this connection"):
        probe.sendall(b"220 ready\r\n".ljust(64))
    expect_to_end(probe, b"")
    _finish_on_tcp(client, server)


def _greeting(version, client):
    def host(address):
        return socket.inet_pton(socket.AF_INET6, address if ":" in address else f"::ffff:{address}")

    ours, theirs = client.getsockname(), client.getpeername()
    return (b"zwsock" + bytes([version, 0]) + bytes(16) + host(ours[0]) + host(theirs[0])
            + struct.pack("II", ours[1], theirs[1]))


def _with_a_stand_in():
    """Return a plain client, its server, the call that another has answered, and the byte."""
    client, server, service = _with_a_service_on_the_clients_port()
    _converse(client, server)
    call = rig.kernel_accept(service)
    call.sendall(_greeting(_VERSION, client))
    written, *_ = _ANSWER.unpack(call.recv(_ANSWER.size, socket.MSG_WAITALL))
    call.sendall(_READY.pack(written))
    assert _ANSWER.unpack(call.recv(_ANSWER.size, socket.MSG_WAITALL))[1] == 1
    rig.until(lambda: rig.events(client) & select.POLLPRI)
    return client, server, call, client.recv(1, socket.MSG_OOB)[0]


def _offer(call, byte):
    call.sendall(_ANSWER.pack(20 * KIB, 0, 0, byte) + b"!", socket.MSG_OOB)


def _promise(call, byte):
    _offer(call, byte)
    expect(call, _READY.pack(20 * KIB))
    call.sendall(_ANSWER.pack(20 * KIB, 1, 0, byte))


def case_a_stand_in_that_guesses_wrong_puts_no_byte_in_the_stream():
    client, server, call, byte = _with_a_stand_in()
    with rig.logs("stays on TCP: the greeting did not come from the peer"):
        _offer(call, byte ^ 1)
    _finish_on_tcp(client, server)


def case_a_stand_in_that_is_told_the_byte_puts_none_in_the_stream():
    client, server, call, byte = _with_a_stand_in()
    with rig.logs("stays on TCP: the greeting did not come from the peer"):
        _promise(call, byte)
        time.sleep(rig.MOMENT)
        _converse(client, server)
    expect_to_end(call, b"")
    assert _received(client) == 40 * KIB + 1
    _finish_on_tcp(client, server)


def case_a_stand_in_takes_no_other_urgent_byte_from_the_server():
    client, server, call, byte = _with_a_stand_in()
    with rig.logs("stays on TCP: the greeting did not come from the peer"):
        _promise(call, byte)
        client.send(bytes([byte ^ 1]), socket.MSG_OOB)
    assert server.recv(1, socket.MSG_OOB) == bytes([byte ^ 1])
    _finish_on_tcp(client, server)


def case_the_programs_urgent_byte_waits_until_the_layers_is_taken():
    start = time.monotonic()
    client, server, call, _ = _with_a_stand_in()
    with thread(server.send, b"!", socket.MSG_OOB):
        time.sleep(rig.MOMENT)
        # It waits for a second at most.
        assert _received(client) == 20 * KIB + 1 or time.monotonic() - start >= 1
        call.close()
    rig.until(lambda: _received(client) == 20 * KIB + 2)
    assert client.recv(1, socket.MSG_OOB) == b"!"


def case_no_urgent_byte_is_asked_for_where_it_would_become_an_ordinary_one():
    client, server, call, byte = _with_a_stand_in()
    with rig.logs("stays on TCP: urgent data does not get through"):
        call.sendall(_ANSWER.pack(20 * KIB, 0, 0, byte) + b"!")
    _finish_on_tcp(client, server)


def case_an_older_layers_greeting_is_declined():
    client, server, service = _with_a_service_on_the_clients_port()
    _converse(client, server)
    call = rig.kernel_accept(service)
    call.sendall(_greeting(_VERSION - 1, client))
    expect_to_end(call, b"")
    _finish_on_tcp(client, server)


def case_a_dropped_probe_delays_nothing():
    client, server, service = _with_a_service_on_the_clients_port()
    # A listener with a full queue drops the next SYN.
    rig.kernel_socket().connect(service.getsockname())
    _converse(client, server)
    with fails(errno.ETIMEDOUT):
        rig.checked(rig.libc.zwarp_upgrade(server.fileno(), 50))
    _finish_on_tcp(client, server)


def _greeted_call(address):
    callers = []

    def is_connected():
        callers.append(rig.kernel_socket())
        callers[-1].bind((rig.SERVER, 0))
        return callers[-1].connect_ex(address) == 0

    rig.until(is_connected)
    assert callers[-1].recv(64, socket.MSG_WAITALL).startswith(b"zwsock")
    return callers[-1]


def case_a_caller_that_cannot_write_to_the_stream():
    client, server = rig.fresh_pair(take=rig.kernel_accept)
    _converse(client, server)
    call = _greeted_call(client.getsockname())
    with rig.logs("stays on TCP: the caller did not prove that it is the peer"):
        _promise(call, 0)
        _converse(client, server)
    _finish_on_tcp(client, server)


def case_an_exit_loses_nothing_to_a_peer_that_stops_before_its_proof():
    def write_and_exit():
        expect(client, data(20 * KIB))
        os.read(outlet, 1)
        client.sendall(data(5000))

    client, server = rig.fresh_pair(take=rig.kernel_accept)
    outlet, inlet = os.pipe()
    child = rig.fork(write_and_exit)
    client.close()
    server.sendall(data(20 * KIB))
    call = _greeted_call(server.getpeername())
    _offer(call, 0)
    expect(call, _READY.pack(20 * KIB))
    os.write(inlet, b".")
    rig.reap(child)
    expect_to_end(server, data(5000))
    os.close(outlet), os.close(inlet)


def case_a_close_at_any_moment_loses_nothing():
    for step in range(16):
        ends = rig.fresh_pair()
        writer, reader = ends if step % 2 else ends[::-1]
        _converse(*ends)
        time.sleep(0.009 + 0.0001 * step * step)
        writer.sendall(data(5000, step))
        writer.close()
        expect_to_end(reader, data(5000, step))
        reader.close()


def case_a_client_hands_over_at_any_moment():
    for step in range(16):
        client, server = rig.fresh_pair()
        server.sendall(data(40 * KIB))
        expect(client, data(35 * KIB))
        time.sleep(0.009 + 0.0001 * step * step)
        server.sendall(data(5000, 40 * KIB))
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        server.close()
        expect_to_end(client, data(5 * KIB + 5000, 35 * KIB))


def case_a_server_hands_over_at_any_moment():
    for step in range(16):
        client, server = _waiting_for_the_server_to_read()
        expect(server, b"a")
        time.sleep(0.00002 * step * step)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        client.sendall(data(5000))
        client.close()
        rig.until(lambda: rig.events(server) & select.POLLRDHUP)
        assert rig.unread(server) == 5000 and not rig.events(server) & select.POLLPRI
        expect_to_end(server, data(5000))


def case_both_shut_down_while_bytes_wait_on_tcp():
    for _ in range(5):
        client, server = _upgraded_with_unread(data(3000))
        client.shutdown(socket.SHUT_WR)
        rig.until(lambda: rig.events(server) & select.POLLRDHUP)
        server.shutdown(socket.SHUT_WR)
        expect_to_end(server, data(3000))
        expect_to_end(client, b"")
