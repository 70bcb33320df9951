# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Checks that includes and calls point down: between the top folders, and within kmod/."""

import re
from pathlib import Path
from typing import Iterator, Mapping

from .. import host
from ..cli import HarnessError

# What each top folder may include besides its own files.
_MAY_INCLUDE = {
    "uapi": (),
    "core": ("uapi/",),
    "lib": ("uapi/", "core/"),
    "kmod": ("uapi/", "core/"),
    "provider": ("uapi/", "lib/"),
    "userspace": ("uapi/", "core/", "lib/"),
    "sockets": ("lib/",),
    "tools": ("uapi/", "lib/", "sockets/settings.h"),
}
# From the top down, below the files in kmod/ itself.
_KMOD_ORDER = ("verbs", "cm", "udp", "sched", "tcp", "queue", "mem", "diag", "device", "net",
               "base")
# Any folder may wake a QP, and know its structure, which has a part from each.
_WAKE = ("kmod/sched/wake.c", "kmod/sched/wake.h")
_QP = "kmod/qp.h"

_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
_DEFINITION = re.compile(
    r"^(?:#define (\w+)\(|(?!#)\S[^\n;=(]*?\b(\w+)(?:\([^;{]*\)\n| = )\{)", re.MULTILINE)
_USE = re.compile(r"(?<![\w.])(?<!->)(?<!struct )(?<!enum )\w+")
_CORE_MEMBER = re.compile(r"\bcore(?:\.|->)(?:sq|rq|tx|rx|ext|owed|wait|responder)\b")

Sources = Mapping[str, str]


def _includes(path: str, text: str, sources: Sources) -> Iterator[str]:
    for name in _INCLUDE.findall(text):
        beside = (host.REPO / path).parent.joinpath(name).resolve()
        relative = str(beside.relative_to(host.REPO))
        yield relative if relative in sources else name


def _depth(path: str) -> int:
    folder, *rest = Path(path).parts[1:]
    if rest and folder not in _KMOD_ORDER:
        raise HarnessError(f"{path}: its folder has no place in the order of kmod/")
    return _KMOD_ORDER.index(folder) if rest else -1


def _points_up(user: str, used: str) -> bool:
    return used not in (*_WAKE, _QP) and _depth(used) < _depth(user)


def _bad_includes(sources: Sources) -> Iterator[str]:
    for path, text in sources.items():
        top = Path(path).parts[0]
        for name in _includes(path, text, sources):
            if (not name.startswith((f"{top}/", *_MAY_INCLUDE[top]))
                    or name.startswith("kmod/") and _points_up(path, name)):
                yield f"{path}: may not include {name}"


def _bad_calls(sources: Sources) -> Iterator[str]:
    """By the text, since qp.h declares all, and the hot path is one object file."""
    code = {path: _COMMENT_OR_STRING.sub("", text) for path, text in sources.items()
            if path.startswith("kmod/")}
    homes = {found[1] or found[2]: path for path, text in code.items()
             for found in _DEFINITION.finditer(text)
             if path.endswith(".h") or not found[0].startswith(("static", "#"))}
    for path, text in code.items():
        for name in sorted(homes.keys() & _USE.findall(text)):
            # The structure is below every folder that uses it.
            if path == _QP and _depth(homes[name]) < _KMOD_ORDER.index("device"):
                upward = homes[name] != _QP
            else:
                upward = _points_up(path, homes[name])
            if upward:
                yield f"{path}: may not use {name} of {homes[name]}"


def _core_members(sources: Sources) -> Iterator[str]:
    for path, text in sources.items():
        if not path.startswith("core/"):
            for member in _CORE_MEMBER.findall(text):
                yield f"{path}: {member} is the core's own; use a function of core/qp.h"


def read_sources() -> dict[str, str]:
    return {str(path.relative_to(host.REPO)): path.read_text()
            for top in _MAY_INCLUDE for path in sorted((host.REPO / top).rglob("*"))
            if path.suffix in (".c", ".h", ".cpp", ".hpp")}


def findings(sources: Sources) -> list[str]:
    return [*_bad_includes(sources), *_bad_calls(sources), *_core_members(sources)]


def layers() -> None:
    if found := findings(read_sources()):
        raise HarnessError("\n".join(found))
