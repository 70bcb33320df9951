# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The machine that runs the guests: its folders, locks and programs."""

import fcntl
import hashlib
import inspect
import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator, Optional, Sequence, Union

from .cli import HarnessError

Argument = Union[str, int, Path]

REPO = Path(__file__).resolve().parents[2]
BUILD = REPO / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "zwarp"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# An ordinary user's PATH lacks sbin, where depmod and modprobe are.
USER_PATH = f"{os.environ.get('PATH', '/usr/bin')}:{SYSTEM_PATH}"
NOBODY = 65534  # the user and group without rights, here and in the guests
CPUS = len(os.sched_getaffinity(0))


def which(program: str) -> Optional[str]:
    return shutil.which(program, path=USER_PATH)


def output(argv: Sequence[Argument], cwd: Optional[Path] = None, merged: bool = False) -> str:
    """Run a program quietly and return its standard output, with its standard error if merged."""
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(words, cwd=cwd, env={**os.environ, "PATH": USER_PATH, "LC_ALL": "C"},
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT if merged else subprocess.PIPE,
                              text=True, errors="replace")
    except OSError as error:
        raise HarnessError(f"cannot run {words[0]}: {error.strerror}") from None
    if done.returncode:
        raise HarnessError(f"{shlex.join(words)} failed:\n{done.stdout}{done.stderr or ''}")
    return done.stdout


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs of the harness out of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = open(folder / ".lock", "w")
    except OSError as error:
        raise HarnessError(f"cannot write to {folder}: {error.strerror}") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(folder: Path, fill: Callable[[Path], None], recipe: Optional[str] = None) -> Path:
    """Return the folder, after filling it if need be. A half-filled one is never seen.

    The cache outlives checkouts, so a folder is filled anew when its recipe has changed. That
    is the text of the file in which fill is written, unless another is given.
    """
    stamp = ".recipe-" + hashlib.sha256(
        (recipe or Path(inspect.getfile(fill)).read_text()).encode()).hexdigest()

    if not (folder / stamp).exists():
        with locked(folder.with_name(folder.name + ".lock")):
            if not (folder / stamp).exists():
                partial = folder.with_name(folder.name + ".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                fill(partial)
                (partial / stamp).touch()
                shutil.rmtree(folder, ignore_errors=True)
                partial.rename(folder)
    return folder
