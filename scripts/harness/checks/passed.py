# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Remembers which checks have passed, so that none runs again while its inputs are unchanged."""

import functools
import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable, Iterable

from .. import host

# Raises if it fails, and otherwise returns every file that it has read.
Check = Callable[[], Iterable[Path]]


def once(identity: object, check: Check, folder: Path = host.CACHE / "passed") -> None:
    """Run a check, unless one with this identity has passed on files that are still the same.

    The identity is all else that the verdict depends on, such as the command and its version.
    Relative paths start at the checkout, so that several checkouts share their verdicts.
    """
    record = folder / hashlib.sha256(repr(identity).encode()).hexdigest()
    with suppress(OSError, ValueError):
        if all(digest(Path(name)) == known
               for name, known in json.loads(record.read_text()).items()):
            return

    start = time.time()
    files = list(check())
    # A file that was edited meanwhile may have been read before that.
    if all((host.REPO / path).stat().st_mtime < start for path in files):
        folder.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps({str(path): digest(path) for path in files}))


def digest(path: Path) -> str:
    return _digest(host.REPO / path, (host.REPO / path).stat().st_mtime_ns)


@functools.cache
def _digest(path: Path, modified: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
