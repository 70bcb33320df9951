# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the cases share: connections, data, other threads and processes, and waiting."""

import ctypes
import errno
import fcntl
import os
import random
import select
import signal
import socket
import struct
import sys
import termios
import threading
import time
from contextlib import ExitStack, contextmanager

# Only a failing case waits this long, so a loaded machine cannot fail one.
PATIENCE = int(os.environ.get("PATIENCE", 90))
# How long something that must not happen is given to show itself.
MOMENT = 0.05
KIB, MIB = 1 << 10, 1 << 20

SERVER = CLIENT = ""
libc = ctypes.CDLL(None, use_errno=True)
_bare_libc = ctypes.CDLL("libc.so.6", use_errno=True)
# On x86-64, and on arm64.
_NUMBERS = {"read": (0, 63), "write": (1, 64), "close": (3, 57), "socket": (41, 198),
            "sendto": (44, 206), "recvfrom": (45, 207), "accept4": (288, 242), "dup3": (292, 24),
            "sendmmsg": (307, 269)}
cleanup = ExitStack()  # closed after each case
_NOISE = random.Random(1).randbytes(65521)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@contextmanager
def fails(*codes):
    try:
        yield
    except OSError as error:
        assert error.errno in codes, f"{error}, and not {errno.errorcode[codes[0]]}"
    else:
        raise AssertionError(f"no {errno.errorcode[codes[0]]}")


def until(condition, describe=lambda: "gave up waiting"):
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        assert waited < PATIENCE, describe()
        time.sleep(min(waited / 4, 0.02))


def data(size, start=0):
    """Return part of a stream whose period is a prime, so that no ring's size hides a slip."""
    start %= len(_NOISE)
    return (_NOISE * ((start + size) // len(_NOISE) + 1))[start:start + size]


def family():
    return socket.AF_INET6 if ":" in SERVER else socket.AF_INET


def new_socket():
    return cleanup.enter_context(socket.socket(family()))


def syscall(name, *arguments):
    return checked(libc.syscall(_NUMBERS[name][os.uname().machine == "aarch64"], *arguments))


def unseen(name, *arguments):
    """Make a system call past the layer, as a program's own assembly or io_uring would."""
    return checked(_bare_libc.syscall(_NUMBERS[name][os.uname().machine == "aarch64"], *arguments))


def kernel_socket():
    """The layer never hears of a socket that is made, or accepted, by a bare system call."""
    fd = syscall("socket", family(), socket.SOCK_STREAM | socket.SOCK_CLOEXEC, 0)
    return cleanup.enter_context(socket.socket(fileno=fd))


def kernel_accept(listener):
    fd = syscall("accept4", listener.fileno(), None, None, socket.SOCK_CLOEXEC)
    return cleanup.enter_context(socket.socket(fileno=fd))


def accept(listener):
    return cleanup.enter_context(listener.accept()[0])


def listen():
    listener = new_socket()
    listener.bind((SERVER, 0))
    listener.listen(128)
    return listener


def call(listener, make=new_socket):
    client = make()
    client.bind((CLIENT, 0))
    client.connect(listener.getsockname())
    return client


def fresh_pair(make=new_socket, take=accept):
    """Return a client and a server, neither of which has been used."""
    with listen() as listener:
        return call(listener, make), take(listener)


def upgrade(*ends):
    for end in ends:
        libc.zwarp_upgrade(end.fileno(), 0)
    for end in ends:
        checked(libc.zwarp_upgrade(end.fileno(), 1000 * PATIENCE))
    return ends


def is_upgraded(end):
    return libc.zwarp_upgrade(end.fileno(), 0) == 0


def pair():
    return upgrade(*fresh_pair())


def unread(end):
    return struct.unpack("i", fcntl.ioctl(end, termios.FIONREAD, bytes(4)))[0]


def events(end):
    poller = select.poll()
    poller.register(end, select.POLLIN | select.POLLOUT | select.POLLPRI | select.POLLRDHUP)
    return dict(poller.poll(0)).get(end.fileno(), 0)


def abort(end):
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()


def expect(end, wanted):
    got = end.recv(len(wanted), socket.MSG_WAITALL)
    assert got == wanted, f"{len(got)} bytes came, and they are not the {len(wanted)} expected"


def expect_to_end(end, wanted):
    expect(end, wanted)
    assert end.recv(1) == b""


def fill(end, start=0):
    """Write until no more is taken, and return how much that was."""
    sent = 0
    while True:
        try:
            sent += end.send(data(64 * KIB, start + sent), socket.MSG_DONTWAIT)
        except BlockingIOError:
            return sent


def log():
    with open(os.environ["ZWARP_SOCKETS_LOG"]) as file:
        return file.read()


@contextmanager
def logs(words, times=1):
    before = log().count(words)
    yield
    until(lambda: log().count(words) >= before + times,
          lambda: f"no {words!r} in:\n{log()[-2000:]}")


@contextmanager
def thread(action, *arguments):
    """Run the action meanwhile. It must succeed."""
    done = []
    worker = threading.Thread(target=lambda: done.append(action(*arguments)), daemon=True)
    worker.start()
    yield worker
    worker.join()
    assert done, "a thread failed"


def fork(action, *arguments):
    """Return the id of a child that runs the action, and then calls _exit."""
    child = os.fork()
    if child:
        return child
    try:
        action(*arguments)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def kill(child):
    os.kill(child, signal.SIGKILL)
    reap(child, -signal.SIGKILL)


def stop(child):
    os.kill(child, signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])


def child_as_server(action):
    """Return a child that runs the action on its end, and the other end, which is upgraded."""
    def serve():
        client.close()
        action(*upgrade(server))

    client, server = fresh_pair()
    child = fork(serve)
    server.close()
    # A child that is quick may have left again before this process looks.
    libc.zwarp_upgrade(client.fileno(), 1000 * PATIENCE)
    return child, client


def reap(child, status=0):
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status
