# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Joining the user's standard streams to a program in the guest."""

import fcntl
import os
import signal
import termios
import threading
import tty
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Sequence

from . import host
from .guest.channel import GuestDied
from .guest.guest import Guest
from .guest.inside.agent import write_all
from .guest.process import Process

_PASSED_ON = ("HOME", "TERM", "LANG", "LC_ALL", "TZ")


def attach(guest: Guest, argv: Sequence[str]) -> int:
    """Run a program in the current folder as if it were local, and return its exit status."""
    interactive = all(os.isatty(fd) for fd in (0, 1, 2))
    env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    reader_gone = threading.Event()

    def show(stream: str, data: bytes) -> None:
        try:
            write_all(1 if stream == "stdout" else 2, data)
        except OSError:
            reader_gone.set()

    # env(1) finds the program, with the usual message and status if it cannot.
    process = guest.spawn(["env", "--", *argv], env={**env, "PATH": host.USER_PATH},
                          cwd=Path.cwd(), stdin="terminal" if interactive else "pipe", sink=show)
    with ExitStack() as stack:
        if interactive:
            _mirror_terminal(process, stack)
        threading.Thread(target=_pass_input, args=(process,), daemon=True).start()
        guest.channel.wait(lambda: process.status is not None or reader_gone.is_set(), None)
    status = -signal.SIGPIPE if process.status is None else process.status
    return status if status >= 0 else 128 - status


def _mirror_terminal(process: Process, stack: ExitStack) -> None:
    def resize(*_: object) -> None:
        size = fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8))
        # Not in the signal handler itself, which may have interrupted the channel.
        threading.Thread(target=process.resize, args=(size,), daemon=True).start()

    stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
    tty.setraw(0, termios.TCSANOW)
    stack.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, resize))
    resize()


def _pass_input(process: Process) -> None:
    with suppress(GuestDied):
        with suppress(OSError):  # either side may close first
            while data := os.read(0, 1 << 16):
                process.send(data)
        process.close_input()
