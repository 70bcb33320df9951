# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The host's end of the conversation with a guest's agent."""

import itertools
import socket
import threading
from typing import Any, Callable, Optional

from ..cli import HarnessError
from .inside import agent

Listener = Callable[[str, Any], None]


class GuestDied(HarnessError):
    """The guest has crashed, or no longer answers."""


class Channel:
    def __init__(self, connection: socket.socket, last_words: Callable[[], str],
                 slowdown: int) -> None:
        self.alive = True
        self._slowdown = slowdown
        self._connection = connection
        self._last_words = last_words
        self._numbers = itertools.count(1)
        self._sending = threading.Lock()
        self._changed = threading.Condition()
        self._answers: dict[int, tuple[str, Any]] = {}
        self._listeners: dict[int, Listener] = {}
        threading.Thread(target=self._receive, daemon=True).start()

    def wait_for_agent(self, timeout: float) -> None:
        self._answer(0, timeout)

    def listen(self, listener: Listener) -> int:
        """Return the number for a request whose further messages go to the listener."""
        number = next(self._numbers)
        self._listeners[number] = listener
        return number

    def call(self, operation: str, *arguments: object, netns: str = "", number: int = 0,
             timeout: Optional[float] = 60) -> Any:
        """Have the agent do something. What fails there raises OSError here."""
        number = number or next(self._numbers)
        try:
            with self._sending:
                self._connection.sendall(agent.encode((number, operation, netns, arguments)))
        except OSError:
            raise self._died("has stopped") from None
        return self._answer(number, timeout)

    def wait(self, condition: Callable[[], bool], timeout: Optional[float]) -> bool:
        """Wait for messages until the condition holds; return False if time runs out."""
        with self._changed:
            self._changed.wait_for(lambda: condition() or not self.alive,
                                   timeout and timeout * self._slowdown)
            if condition():
                return True
        if not self.alive:
            raise self._died("has stopped")
        return False

    def _answer(self, number: int, timeout: Optional[float]) -> Any:
        if not self.wait(lambda: number in self._answers, timeout):
            raise self._died(f"has been silent for {timeout} s")
        kind, value = self._answers.pop(number)
        if kind == "error":
            raise OSError(*value)
        return value

    def _died(self, how: str) -> GuestDied:
        self.alive = False
        return GuestDied(f"the guest {how}. Its console says:\n{self._last_words()}")

    def _receive(self) -> None:
        try:
            with self._connection.makefile("rb") as stream:
                while True:
                    number, kind, value = agent.receive(stream)
                    if kind in ("reply", "error"):
                        self._answers[number] = (kind, value)
                    else:
                        self._listeners[number](kind, value)
                    with self._changed:
                        self._changed.notify_all()
        except (EOFError, OSError):
            with self._changed:
                self.alive = False
                self._changed.notify_all()
