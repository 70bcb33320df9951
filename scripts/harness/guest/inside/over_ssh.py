# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The agent on a real host: it talks on its standard streams, and leaves no program behind."""

from __future__ import annotations

import _thread
import io
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from .agent import Agent, receive


class Visitor(Agent):
    def __init__(self) -> None:
        super().__init__(sys.stdout.fileno())
        self.children: list[subprocess.Popen[bytes]] = []
        self.launching = _thread.allocate_lock()

    def launch(self, argv: list[str], **options: Any) -> subprocess.Popen[bytes]:
        with self.launching:
            self.children.append(super().launch(argv, **options))
            return self.children[-1]

    def visit(self) -> None:
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, lambda *_: sys.exit())
        try:
            self.send(0, "reply", None)
            assert isinstance(sys.stdin.buffer, io.BufferedReader)  # the bootstrap read from it
            with suppress(EOFError):
                while True:
                    _thread.start_new_thread(self.serve, receive(sys.stdin.buffer))
        finally:
            self.launching.acquire()  # for good: no program may start after the list is read
            for child in self.children:
                if child.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
