# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the commands share in talking to the user: progress, errors and the exit status."""

import signal
import sys
import time
from typing import Callable, NoReturn

_START = time.monotonic()


class HarnessError(Exception):
    """A failure whose message is all that the user needs."""


def progress(message: str) -> None:
    """Report a step on standard error, which leaves standard output to results."""
    minutes, seconds = divmod(int(time.monotonic() - _START), 60)
    print(f"==> [{minutes}:{seconds:02}] {message}", file=sys.stderr, flush=True)


def split_at_dashes(words: list[str]) -> tuple[list[str], list[str]]:
    """Return the words before and after "--". argparse would drop a second one."""
    index = words.index("--") if "--" in words else len(words)
    return words[:index], words[index + 1:]


def run_main(name: str, main: Callable[[], int]) -> NoReturn:
    """Run a command so that signals, too, unwind and remove its guests and files."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(main())
    except HarnessError as error:
        sys.exit(f"{name}: {error}")
