# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/bench: zwarp against its peers, taking turns in one boot."""

import argparse
import dataclasses
import json
import sys
from contextlib import ExitStack
from typing import Any, Sequence

from .. import build
from ..cli import HarnessError, progress, run_main
from ..fetch import kernels, packages
from ..guest import drivers
from . import (command_line, congestion, peers, plots, results, rounds, scale, sockets, targets,
               tcp_tools, testbeds, workloads)
from .results import Samples
from .testbeds import Testbed

_MISSED = 3


def _set_up(stack: ExitStack, options: argparse.Namespace) -> Testbed:
    """Install and build all that is needed first, so that a failure costs no boot."""
    rows = dict.fromkeys(workloads.get(cell.row) for cell in options.cells)
    chosen = [peers.ALL[cell.peer] for cell in options.cells]
    if options.sizes:
        plots.require()
    if options.hosts:
        return testbeds.hosts(stack, options.hosts, options.devices or ["", ""])

    needs = {**(packages.NATIVE if options.native else packages.GUEST), **packages.BENCH}
    if any(peer.kind == "libfabric" for peer in chosen):
        needs["libfabric-bin"] = "fi_pingpong"
    if any(peer.sums for peer in chosen):
        needs.update(packages.ISA_L)
    for workload in rows:
        needs.update(workload.needs)
    packages.require(needs)
    kernel = None if options.native else kernels.get(options.kernel)
    for workload in rows:
        workload.prepare(kernel)
    if any(peer.kind == "ceiling" for peer in chosen):
        build.make(tcp_tools.BARE_STREAM)
    if not kernel:
        return testbeds.native(stack)
    for driver in dict.fromkeys(peer.driver for peer in chosen if peer.driver):
        drivers.prepare(driver, kernel)
    return testbeds.guests(stack, kernel, options.two_guests, options.mtu, options.netem)


def document(options: argparse.Namespace, settings: dict[str, Any], samples: Samples,
             verdicts: Sequence[targets.Verdict]) -> dict[str, Any]:
    """Return what --json writes."""
    return {"settings": {**settings, "rounds": options.rounds, "seconds": options.seconds,
                         "peers": {cell.peer: dataclasses.asdict(peers.ALL[cell.peer])
                                   for cell in options.cells}},
            "rows": results.as_json(samples, options.rounds), "targets": targets.as_json(verdicts)}


def main() -> int:
    options = command_line.parse()
    if options.scale:
        packages.require(packages.GUEST)
        scale.report(kernels.get(options.kernel), options.rounds)
        return 0
    if options.sockets:
        sockets.report(options)
        return 0
    with ExitStack() as stack:
        bed = _set_up(stack, options)
        if not options.hosts:
            congestion.choose(bed, options.congestion, options.rounds)
        congestion.note(bed)
        samples = rounds.run(bed, options.cells, options.rounds, options.seconds)

    heading = f"{bed.summary}, rounds: {options.rounds}"
    print(heading)
    for row, by_peer in samples.items():
        print(f"\n{results.table(workloads.get(row), by_peer)}")
    verdicts = [targets.judge(target, samples) for target in options.judged]
    if verdicts:
        print(f"\n{targets.table(verdicts, options.rounds)}")
    try:
        if options.json:
            options.json.write_text(
                json.dumps(document(options, bed.settings, samples, verdicts), indent=1) + "\n")
        for path in plots.write(options.sizes, samples, heading) if options.sizes else ():
            progress(f"Wrote {path}")
    except OSError as error:
        raise HarnessError(f"cannot write the results: {error}") from None

    lost = sum(options.rounds - len(samples[row][peer]) for row, peer in options.cells)
    if lost:
        print(f"scripts/bench: {lost} of the runs failed; see above", file=sys.stderr)
        return 1
    return 0 if all(verdict.holds for verdict in verdicts) else _MISSED


if __name__ == "__main__":
    run_main("scripts/bench", main)
