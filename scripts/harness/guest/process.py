# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A program running in a guest."""

import re
import shlex
import signal
from contextlib import suppress
from typing import Any, Callable, Mapping, Optional, Sequence

from ..cli import HarnessError
from .channel import Channel

Sink = Callable[[str, bytes], None]


class CommandFailed(HarnessError):
    """A program in the guest failed, or did not do in time what was expected of it."""


class Process:
    """status is None while it runs, then its exit status, or minus the signal that ended it.

    stdout and stderr hold what it has written so far, unless a sink takes that instead.
    """

    def __init__(self, channel: Channel, argv: Sequence[str], *, netns: str,
                 env: Mapping[str, str], cwd: str, user: Optional[int], stdin: str,
                 sink: Optional[Sink]) -> None:
        self.argv = list(argv)
        self.status: Optional[int] = None
        self._channel = channel
        self._output = {"stdout": bytearray(), "stderr": bytearray()}
        self._sink = sink or (lambda stream, data: self._output[stream].extend(data))
        self._number = channel.listen(self._note)
        self.pid: int = channel.call("spawn", self.argv, dict(env), cwd, user, stdin,
                                     netns=netns, number=self._number)

    def _note(self, kind: str, value: Any) -> None:
        if kind == "exit":
            self.status = value
        else:
            self._sink(kind, value)

    @property
    def stdout(self) -> str:
        return bytes(self._output["stdout"]).decode(errors="replace")

    @property
    def stderr(self) -> str:
        return bytes(self._output["stderr"]).decode(errors="replace")

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def __repr__(self) -> str:
        state = "still running" if self.status is None else f"status {self.status}"
        return f"$ {shlex.join(self.argv)}  [{state}]\n{self.output[-8000:]}"

    def wait(self, timeout: Optional[float] = 60, check: bool = True) -> "Process":
        """Wait for the end. Running late always raises; with check, so does failing."""
        if not self._channel.wait(lambda: self.status is not None, timeout):
            raise CommandFailed(f"not finished after {timeout} s: {self}{self._kernel_stack()}")
        if check and self.status:
            raise CommandFailed(f"failed: {self}")
        return self

    def expect(self, pattern: str, timeout: float = 60) -> "re.Match[str]":
        """Wait until a regular expression matches the output so far."""
        def search() -> "Optional[re.Match[str]]":
            return re.search(pattern, self.output, re.MULTILINE)

        self._channel.wait(lambda: self.status is not None or bool(search()), timeout)
        found = search()
        if not found:
            raise CommandFailed(f"no {pattern!r} in the output of: {self}")
        return found

    def send(self, data: bytes) -> None:
        """Write to its input, which must be a pipe or a terminal."""
        if data:
            self._channel.call("feed", self._number, data, timeout=None)

    def close_input(self) -> None:
        self._channel.call("feed", self._number, b"")

    def resize(self, size: bytes) -> None:
        """Give its terminal a new struct winsize."""
        self._channel.call("resize", self._number, size)

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signal it and its process group, without waiting."""
        with suppress(ProcessLookupError):
            self._channel.call("signal", self.pid, int(number))

    def _kernel_stack(self) -> str:
        try:
            stack: bytes = self._channel.call("read", f"/proc/{self.pid}/stack")
        except OSError:
            return ""
        return f"\nIts kernel stack:\n{stack.decode()}" if stack else ""
