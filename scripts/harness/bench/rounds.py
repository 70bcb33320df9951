# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Lets the benchmark's peers take turns."""

import itertools
from typing import Iterator, Sequence

from ..cli import progress
from ..guest import drivers
from ..guest.process import CommandFailed
from . import peers, workloads
from .results import Samples
from .targets import Cell
from .testbeds import Testbed
from .turn import Sample, Turn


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
                    for row, sample in _take(turn, name, rows):
                        samples[row][name].append(sample)
    return samples


def _take(turn: Turn, name: str, rows: Sequence[str]) -> Iterator[tuple[str, Sample]]:
    """Yield a sample for each row that works."""
    for guest in turn.pair.guests:
        drivers.set_parameters(guest, **turn.peer.parameters)
    with turn.undo:
        for row in rows:
            workload = workloads.get(row)
            try:
                sample = workload.measure(turn)
                if not sample.figure > 0:
                    raise CommandFailed("it measured nothing; is the machine too busy?")
            except CommandFailed as error:
                progress(f"{name} {row} failed: {error}")
                for guest in turn.pair.guests:
                    guest.stop_processes()
            else:
                progress(f"  {name} {row}: {sample.figure:.1f} {workload.unit}")
                yield row, sample
