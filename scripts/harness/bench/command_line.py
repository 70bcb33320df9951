# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The command line of scripts/bench, and the cells that it asks for."""

import argparse
import os
from pathlib import Path
from typing import Callable, Collection, Optional, Sequence

from ..fetch import kernel_source, kernels
from ..guest import network
from . import peers, targets, testbeds, workloads
from .targets import Cell

_CEILINGS = tuple(name for name, peer in peers.ALL.items() if peer.kind == "ceiling")
_ON_HOSTS = ("rdma", "rdma-hand", "tcp", "tcp-blocking", "libfabric")
_NATIVELY = ("zwarp-crc", "zwarp-crc-hand", "zwarp", "zwarp-hand", "zwarp-strict", "tcp",
             "tcp-blocking", *_CEILINGS, "libfabric", "isa-l")
_IN_GUESTS = tuple(name for name in peers.ALL if not name.startswith(("rdma", "ceiling")))
_USUAL_ROWS = (*workloads.BASIC, *workloads.CPU)
# The options that each of these leaves no room for.
_EXCLUDES = {
    "scale": ("native", "two_guests", "hosts", "targets", "sizes", "json", "congestion"),
    "native": ("two_guests", "hosts", "netem", "mtu"),
    "hosts": ("two_guests", "targets", "netem", "mtu", "congestion"),
    "sizes": ("targets", "rows"),
    "sockets": ("scale", "hosts", "targets", "sizes", "json", "rows", "peers"),
}


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in names:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return list(dict.fromkeys(text.split(",")))
    return parse


def _between(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return int(text)
    return parse


def _two_names(text: str) -> list[str]:
    names = text.split(",")
    if len(names) != 2 or not all(name and name[0] != "-" for name in names):
        raise argparse.ArgumentTypeError(f"{text!r} is not two names with a comma between them")
    return names


def _folder(text: str) -> Path:
    if not os.path.isdir(text) or not os.access(text, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder that can be written")
    return Path(text)


def _file(text: str) -> Path:
    """Find out now, and not after the measuring."""
    path = Path(text)
    if path.is_dir() or path.exists() and not os.access(path, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} is not a file that can be written")
    if not path.exists():
        _folder(str(path.parent))
    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Compare zwarp with siw, rxe and plain TCP across veth "
        "in one guest. The peers take turns, so that a busy host slows them all alike.",
        epilog="Documentation/benchmark.md describes the rows, the peers and the method.")
    what = parser.add_argument_group("what to measure").add_argument
    what("--rows", type=_some_of(workloads.ALL), metavar="A,B",
         help=f"some of {', '.join(workloads.ALL)} (default: the first {len(_USUAL_ROWS)}, and "
         f"with --native the next {len(workloads.ON_UCX)} too)")
    what("--peers", type=_some_of(peers.ALL), metavar="A,B",
         help=f"some of {', '.join(peers.ALL)}; ratios are for the first")
    what("--targets", type=_some_of(targets.MODULE), nargs="?", const=list(targets.MODULE),
         metavar="A,B", help="measure what the module's targets need, or with --native the "
         f"engine's, and judge them; some of the groups {', '.join(targets.MODULE)} (default: "
         "all); --rows and --peers choose among the targets; the status is 3 if one is missed")
    what("--sizes", type=_folder, nargs="?", const=".", metavar="FOLDER", help="sweep message "
         "sizes, and write latency.svg and bandwidth.svg to this folder or the current one")
    what("--scale", action="store_true", help="measure zwarp's set-up time and kernel memory for "
         "400 and 4,000 QPs, and for regions of 100 MiB and 1 GiB; takes only --rounds and "
         "--kernel")
    what("--sockets", action="store_true", help="measure a socket program on TCP, on the sockets "
         "layer and on rsockets; each run takes a quarter of --seconds")
    what("--rounds", type=_between(1, 100), help=f"(default: {targets.ROUNDS}; 1 with --sizes)")
    what("--seconds", type=_between(1, 60),
         help="length of each timed run (default: 2; 1 with --targets or --sizes)")
    what("--json", type=_file, metavar="FILE", help="also write the settings and every sample")
    where = parser.add_argument_group("where").add_argument
    where("--kernel", metavar="SERIES", default=kernels.default_series(),
          help=f"(default: %(default)s; siw needs {kernel_source.SERIES})")
    where("--mtu", type=_between(1280, 65535), help=f"(default: {network.MTU})")
    where("--netem", metavar="SPEC", default="",
          help='impair each direction, as in "loss 1%% delay 2ms"; see tc-netem(8)')
    where("--congestion", metavar="NAME", default="",
          help="every peer's TCP congestion control (default: the fastest for plain TCP)")
    where("--two-guests", action="store_true", help="between two guests, over virtio-net")
    where("--native", action="store_true",
          help="the user-level engine on this machine's loopback")
    where("--hosts", type=_two_names, metavar="SERVER,CLIENT",
          help="between two ssh destinations that already have their RDMA devices")
    where("--devices", type=_two_names, metavar="A,B", help="those devices, if a host has several")
    return parser


def parse(words: Optional[Sequence[str]] = None) -> argparse.Namespace:
    """Beside the options, the result has `cells` to measure and `judged`, a list of targets."""
    parser = _parser()
    options = parser.parse_args(words)
    for name, others in _EXCLUDES.items():
        for other in others:
            if getattr(options, name) and getattr(options, other):
                parser.error(f"--{name} does not go with --{other.replace('_', '-')}")
    if options.devices and not options.hosts:
        parser.error("--devices needs --hosts")
    options.in_guests = not options.native and not options.hosts
    options.mtu = options.mtu or network.MTU
    options.rounds = options.rounds or (1 if options.sizes else targets.ROUNDS)
    options.seconds = options.seconds or (1 if options.sizes or options.targets else 2)

    groups = targets.ENGINE if options.native else targets.MODULE
    options.judged = [target for group in options.targets or () for target in groups.get(group, ())
                      if target.cell.row in (options.rows or workloads.ALL)
                      and target.cell.peer in (options.peers or peers.ALL)]
    if options.targets and not options.judged:
        parser.error("no target is about these rows and peers")
    options.cells = targets.cells(options.judged) or _cells(parser, options)
    return options


def _usual_rows(options: argparse.Namespace) -> list[str]:
    """Those of them that one of the named peers can run."""
    rows = [*_USUAL_ROWS, *(workloads.ON_UCX if options.native else ())]
    return [row for row in rows if any(workloads.ALL[row].suits(peers.ALL[name])
                                       for name in options.peers or peers.ALL)] or rows


def _cells(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[Cell]:
    allowed: Sequence[str]
    if options.hosts:
        allowed, usual = _ON_HOSTS, ["rdma", "tcp"]
    elif options.native:
        allowed, usual = _NATIVELY, ["zwarp-crc", "zwarp", "tcp", "tcp-blocking", *_CEILINGS,
                                     "libfabric", "isa-l"]
    else:
        siw = ["siw", "siw-gso"] if testbeds.has_siw(options.kernel) else []
        allowed, usual = _IN_GUESTS, ["zwarp-crc", "zwarp", *siw, "rxe", "tcp", "isa-l"]
    for name in options.peers or ():
        if name not in allowed:
            parser.error(f"{name} does not run here; the peers are {', '.join(allowed)}")

    cells = []
    for row in options.rows or (workloads.SWEEP if options.sizes else _usual_rows(options)):
        workload = workloads.get(row)
        if workload.needs_guest and not options.in_guests:
            parser.error(f"{row} runs only in guests")
        if workload.needs_one_machine and (options.hosts or options.two_guests):
            parser.error(f"{row} runs only natively or in one guest")
        suited = [name for name in options.peers or usual if workload.suits(peers.ALL[name])]
        if not suited:
            parser.error(f"none of the peers can run {row}")
        cells += [Cell(row, name) for name in suited]
    return cells
