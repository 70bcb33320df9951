# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Lets the benchmark's peers take turns."""

import itertools
from pathlib import Path
from typing import Iterator, Sequence

from ..cli import progress
from ..guest import drivers
from ..guest.process import CommandFailed
from . import cpu_load, peers, workloads
from .results import Samples
from .targets import Cell
from .testbeds import Testbed
from .turn import Sample, Turn, Workload

_MOST_STOLEN = 0.02
_MOST_TRIES = 3


def order(names: Sequence[str], number: int) -> list[str]:
    """Each round starts with another peer, in case going first matters."""
    start = number % len(names)
    return [*names[start:], *names[:start]]


def run(bed: Testbed, cells: Sequence[Cell], rounds: int, seconds: int) -> Samples:
    samples: Samples = {}
    for row, name in cells:
        samples.setdefault(row, {})[name] = []
    # Peers with one driver go together, and share a load of it.
    names = sorted(dict.fromkeys(cell.peer for cell in cells), key=list(peers.ALL).index)
    ports = itertools.cycle(range(20000, 30000))
    for number in range(rounds):
        progress(f"Round {number + 1} of {rounds}")
        for driver, group in itertools.groupby(order(names, number),
                                               lambda name: peers.ALL[name].driver):
            with bed.using(driver):
                for name in group:
                    peer = peers.ALL[name]
                    turn = Turn(bed.pair, peer, seconds, ports, peer.slow and bed.shortens_queues,
                                bed.perftest_env)
                    rows = [row for row in samples if name in samples[row]]
                    for row, sample in _take(turn, name, rows, min(rounds, _MOST_TRIES)):
                        samples[row][name].append(sample)
    return samples


def _own_ticks() -> cpu_load.Ticks:
    return cpu_load.parse(Path("/proc/stat").read_text())


def measure_undisturbed(workload: Workload, turn: Turn, tries: int) -> Sample:
    """Repeat a run from which a hypervisor stole time. The figure has no say in the choice."""
    runs = []
    for _ in range(tries):
        before = _own_ticks()
        sample = workload.measure(turn)
        stolen = cpu_load.stolen_share(before, _own_ticks())
        runs.append((stolen, sample))
        if stolen <= _MOST_STOLEN:
            break
    return min(runs, key=lambda each: each[0])[1]


def _take(turn: Turn, name: str, rows: Sequence[str], tries: int) -> Iterator[tuple[str, Sample]]:
    """Yield a sample for each row that works."""
    for guest in turn.pair.guests:
        drivers.set_parameters(guest, **turn.peer.parameters)
    with turn.undo:
        for row in rows:
            workload = workloads.get(row)
            try:
                sample = measure_undisturbed(workload, turn, tries)
                if not sample.figure > 0:
                    raise CommandFailed("it measured nothing; is the machine too busy?")
            except CommandFailed as error:
                progress(f"{name} {row} failed: {error}")
                for guest in turn.pair.guests:
                    guest.stop_processes()
            else:
                progress(f"  {name} {row}: {sample.figure:.1f} {workload.unit}")
                yield row, sample
