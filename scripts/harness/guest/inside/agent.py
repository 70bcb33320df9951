# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Serves the host's requests in the guest, over a virtio serial port.

Starting a program is slow under emulation, so this one stays, imports little, and reads and
writes files itself. Both ends run the same interpreter, which lets them speak marshal.

A request is (number, operation, network namespace, arguments). Every message back is
(number, kind, value): one "reply" or "error", and for a process then "stdout", "stderr" and
"exit". Each request has its own thread, since a thread has its own network namespace.
"""

from __future__ import annotations

import _thread
import ctypes
import fcntl
import marshal
import os
import select
import subprocess
import sys
import termios

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import BufferedIOBase
    from typing import Any

CLONE_NEWNET = 0x40000000


def encode(message: tuple[Any, ...]) -> bytes:
    body = marshal.dumps(message)
    return len(body).to_bytes(4, "little") + body


def receive(stream: BufferedIOBase) -> Any:
    """Return the next message; raises EOFError when the other end has gone."""
    return marshal.loads(stream.read(int.from_bytes(stream.read(4), "little")))


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view):]


class Agent:
    def __init__(self, port: int) -> None:
        self.port = port
        self.sending = _thread.allocate_lock()
        self.inputs: dict[int, int] = {}
        self.libc = ctypes.CDLL(None, use_errno=True)

    def send(self, number: int, kind: str, value: object) -> None:
        with self.sending:
            write_all(self.port, encode((number, kind, value)))

    def serve(self, number: int, operation: str, netns: str, arguments: tuple[Any, ...]) -> None:
        try:
            if netns:
                with open(f"/run/netns/{netns}", "rb") as namespace:
                    if self.libc.setns(namespace.fileno(), CLONE_NEWNET):
                        raise OSError(ctypes.get_errno(), "cannot enter the namespace", netns)
            if operation == "spawn":
                self.spawn(number, *arguments)
            else:
                self.send(number, "reply", getattr(self, operation)(*arguments))
        except OSError as error:
            self.send(number, "error", (error.errno, error.strerror, error.filename))

    def ping(self) -> None:
        pass

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def write(self, path: str, data: bytes) -> None:
        with open(path, "wb") as file:
            file.write(data)

    def listdir(self, path: str) -> list[str]:
        return os.listdir(path)

    def signal(self, pid: int, number: int) -> None:
        os.killpg(pid, number)

    def feed(self, process: int, data: bytes) -> None:
        """Write to a process's input; no data closes it."""
        if data:
            write_all(self.inputs[process], data)
        else:
            os.close(self.inputs.pop(process))

    def resize(self, process: int, size: bytes) -> None:
        fcntl.ioctl(self.inputs[process], termios.TIOCSWINSZ, size)

    def spawn(self, number: int, argv: list[str], env: dict[str, str], cwd: str,
              user: int | None, stdin: str) -> None:
        """stdin is "none", "pipe" or "terminal"; a terminal takes the output too."""
        if stdin == "terminal":
            ours, terminal = os.openpty()
            theirs = [terminal] * 3
            outputs = {ours: "stdout"}
            self.inputs[number] = os.dup(ours)
        else:
            source, self.inputs[number] = os.pipe()
            (out, out_end), (err, err_end) = os.pipe(), os.pipe()
            theirs = [source, out_end, err_end]
            outputs = {out: "stdout", err: "stderr"}
            if stdin == "none":
                self.feed(number, b"")
        try:
            child = self.launch(
                argv, env=env, cwd=cwd, stdin=theirs[0], stdout=theirs[1], stderr=theirs[2],
                user=user, group=user, extra_groups=None if user is None else [],
                start_new_session=True,
                preexec_fn=take_terminal if stdin == "terminal" else None)
        except OSError:
            theirs += outputs
            raise
        finally:
            for fd in set(theirs):
                os.close(fd)
        self.send(number, "reply", child.pid)
        self.relay(number, child, outputs)

    def launch(self, argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
        return subprocess.Popen(argv, **options)

    def relay(self, number: int, child: subprocess.Popen[bytes], outputs: dict[int, str]) -> None:
        """Pass on output, and the exit as soon as it happens: children may keep the pipes."""
        exited = os.pidfd_open(child.pid)
        waiting = {exited: "exit", **outputs}
        while waiting:
            for fd in select.select(list(waiting), [], [])[0]:
                if fd == exited:
                    # One read takes all that a pipe holds; a terminal gives it in pieces.
                    for _ in range(32):
                        for output in select.select(list(waiting.keys() - {fd}), [], [], 0)[0]:
                            self.forward(number, output, waiting)
                        if len(waiting) == 1:
                            break
                    self.send(number, "exit", child.wait())
                    del waiting[fd]
                    os.close(fd)
                    break
                self.forward(number, fd, waiting)

    def forward(self, number: int, fd: int, waiting: dict[int, str]) -> None:
        try:
            data = os.read(fd, 1 << 16)
        except OSError:  # how a terminal ends
            data = b""
        if data:
            self.send(number, waiting[fd], data)
        else:
            del waiting[fd]
            os.close(fd)


def take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def open_port() -> int:
    """In a sandbox, the argument is a socket that takes the port's place."""
    if sys.argv[1:]:
        os.set_inheritable(int(sys.argv[1]), False)
        return int(sys.argv[1])
    ports: list[str] = []
    while not ports:  # the port appears a moment after its driver
        ports = [name for name in os.listdir("/dev") if name.startswith("vport")]
    return os.open(f"/dev/{ports[0]}", os.O_RDWR)


def main() -> None:
    agent = Agent(open_port())
    with open(agent.port, "rb") as stream:
        agent.send(0, "reply", None)
        while True:
            _thread.start_new_thread(agent.serve, receive(stream))


if __name__ == "__main__":
    main()
