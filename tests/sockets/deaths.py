# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Processes that are killed or stopped while their peers have bytes to read."""

import ctypes
import os
import select
import signal
import socket
import struct
import subprocess

import rig
from rig import KIB, MIB, child_as_server, data, expect, expect_to_end, reap


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _read_by_stdio(end, wanted):
    rig.libc.fdopen.restype = ctypes.c_void_p
    fd = end.detach()
    stream = ctypes.c_void_p(rig.libc.fdopen(fd, b"r"))
    room = ctypes.create_string_buffer(len(wanted) + 1)
    assert rig.libc.fread(room, 1, len(room), stream) == len(wanted) and room.raw[:-1] == wanted
    assert rig.libc.feof(stream) and rig.libc.fileno(stream) == fd
    rig.libc.fclose(stream)


def _read_by_cat(end, wanted):
    assert subprocess.run(["cat"], stdin=end, capture_output=True, env={}).stdout == wanted


def case_a_killed_writer_loses_nothing():
    def write_and_die(end):
        for start in range(0, 20000, 100):
            end.send(data(100, start))
        _die()

    for read in (expect_to_end, _read_by_stdio):
        child, client = child_as_server(write_and_die)
        reap(child, -signal.SIGKILL)
        read(client, data(20000))


def case_uncorking_makes_the_bytes_safe():
    def write_and_die(end):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        for start in range(0, 20000, 100):
            end.send(data(100, start))
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
        _die()

    child, client = child_as_server(write_and_die)
    reap(child, -signal.SIGKILL)
    expect_to_end(client, data(20000))


def case_a_death_that_resets_leaves_an_earlier_end_of_file():
    def finish_and_wait(end):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        end.sendall(data(5000))
        end.shutdown(socket.SHUT_WR)
        signal.pause()

    child, client = child_as_server(finish_and_wait)
    rig.until(lambda: rig.events(client) & select.POLLRDHUP)
    rig.kill(child)
    rig.until(lambda: rig.events(client) & select.POLLERR)
    expect_to_end(client, data(5000))


def case_a_reply_can_be_handed_over_after_the_peer_has_ended():
    for read in (_read_by_stdio, _read_by_cat):
        for ending in (socket.socket.close, lambda end: end.shutdown(socket.SHUT_RDWR)):
            child, client = child_as_server(lambda end: (end.sendall(data(200 * KIB)), ending(end)))
            reap(child)
            expect(client, data(10))
            read(client, data(200 * KIB - 10, 10))


def _with_a_stopped_reader(write, size, status=None):
    """The writer ends with the status while the reader is stopped, or else it waits for it."""
    def read(end):
        expect(end, b"first")
        os.kill(os.getpid(), signal.SIGSTOP)
        expect_to_end(end, data(size))

    def converse(end):
        end.sendall(b"first")
        os.read(outlet, 1)
        write(end)

    def start(action, ours, theirs):
        return rig.fork(lambda: (theirs.close(), action(*rig.upgrade(ours))))

    outlet, inlet = os.pipe()
    client, server = rig.fresh_pair()
    reader, writer = start(read, server, client), start(converse, client, server)
    client.close(), server.close()
    assert os.WIFSTOPPED(os.waitpid(reader, os.WUNTRACED)[1])
    try:
        os.write(inlet, b".")
        if status is not None:
            reap(writer, status)
    finally:
        os.kill(reader, signal.SIGCONT)
    reap(reader)
    if status is None:
        reap(writer)
    os.close(outlet), os.close(inlet)


def case_a_stopped_reader_gets_what_a_killed_writer_wrote():
    def write_and_die(end):
        for start in range(0, 20000, 100):
            assert end.send(data(100, start), socket.MSG_DONTWAIT) == 100
        _die()

    _with_a_stopped_reader(write_and_die, 20000, -signal.SIGKILL)


def case_a_stopped_reader_holds_up_no_exit():
    _with_a_stopped_reader(lambda end: end.sendall(data(50000)), 50000, 0)


def case_a_stopped_reader_holds_up_a_large_write():
    _with_a_stopped_reader(lambda end: end.sendall(data(3 * MIB)), 3 * MIB)
