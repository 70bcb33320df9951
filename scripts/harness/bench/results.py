# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The benchmark's samples, as tables and as JSON."""

import dataclasses
from statistics import median
from typing import Any, Mapping, Sequence

from . import workloads
from .turn import Sample, Workload

# By row, and then by peer. A run that failed leaves no sample.
Samples = dict[str, dict[str, list[Sample]]]

_SIDE_COLUMNS = {"cpu_ns_per_byte": "CPU ns/B", "cpu_us_per_message": "CPU us/msg",
                 "bulk_mib_per_second": "bulk MiB/s", "sender_ps_per_byte": "sender",
                 "receiver_ps_per_byte": "receiver"}


def _fields(sample: Sample) -> dict[str, float]:
    return {name: value for name, value in dataclasses.asdict(sample).items() if value is not None}


def medians(runs: Sequence[Sample]) -> dict[str, float]:
    """Return the median of each field that the samples have."""
    fields = [_fields(sample) for sample in runs]
    return {name: median(each[name] for each in fields) for name in (fields[0] if fields else ())}


def table(workload: Workload, samples: Mapping[str, Sequence[Sample]]) -> str:
    """Spread is the range over the median. The ratio is the first peer's median over each."""
    middles = {peer: medians(runs) for peer, runs in samples.items()}
    first = next(iter(samples))
    sides = [name for name in _SIDE_COLUMNS if any(name in each for each in middles.values())]
    title = f"{workload.title}, {workload.unit}"
    lines = [f"{title:32}{'median':>9}{'lowest':>9}{'highest':>9}{'spread':>8}"
             + "".join(f"{_SIDE_COLUMNS[name]:>12}" for name in sides)
             + f"  {first} / peer ({'lower' if workload.lower_is_better else 'higher'} is better)"]
    for peer, runs in samples.items():
        if not runs:
            lines.append(f"  {peer:30}{'failed':>9}")
            continue
        figures = [sample.figure for sample in runs]
        middle, low, high = middles[peer]["figure"], min(figures), max(figures)
        lines.append(f"  {peer:30}{middle:9.1f}{low:9.1f}{high:9.1f}{(high - low) / middle:8.0%}"
                     + "".join(f"{middles[peer][name]:12.2f}" if name in middles[peer] else " " * 12
                               for name in sides)
                     + (f"{middles[first]['figure'] / middle:8.2f}" if samples[first] else ""))
    return "\n".join(lines)


def as_json(samples: Samples, rounds: int) -> dict[str, Any]:
    def of_row(workload: Workload, by_peer: Mapping[str, Sequence[Sample]]) -> dict[str, Any]:
        return {**dataclasses.asdict(workload), "peers": {
            peer: {"samples": [_fields(sample) for sample in runs], "median": medians(runs),
                   "failed": rounds - len(runs)} for peer, runs in by_peer.items()}}

    return {row: of_row(workloads.get(row), by_peer) for row, by_peer in samples.items()}
