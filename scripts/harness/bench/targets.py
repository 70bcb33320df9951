# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The speeds that zwarp aims for, each as a ratio to something measured in the same run."""

import operator
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple, Optional, Sequence

from . import peers, results, workloads
from .results import Samples

ROUNDS = 5
_RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


class Cell(NamedTuple):
    row: str
    peer: str


@dataclass(frozen=True)
class Target:
    """The cell's median over the yardstick must stand in this relation to the factor."""

    cell: Cell
    relation: str
    factor: float
    against: str
    sources: Sequence[Cell]
    yardstick: Callable[[Sequence[float]], float] = min  # of the sources' medians


def crc_limit(medians: Sequence[float]) -> float:
    """Each byte takes its time without CRC, and then one pass at each end."""
    without_crc, crc_speed = medians
    return 1 / (1 / without_crc + 2 / crc_speed)


def _against(row: str, peer: str, relation: str, factor: float, *others: str,
             their_row: str = "") -> Target:
    return Target(Cell(row, peer), relation, factor,
                  others[0] if len(others) == 1 else f"better of {', '.join(others)}",
                  [Cell(their_row or row, other) for other in others])


def _like_iwarp(peer: str, rows: Sequence[str]) -> list[Target]:
    """A RoCE link may be 10% worse than an iWARP link that is set and connected alike."""
    twin = peer.replace("zwarp", "zwarp-roce")
    return [_against(row, twin, "<=", 1.1, peer) if workloads.ALL[row].is_latency
            else _against(row, twin, ">=", 0.9, peer) for row in rows]


_BULK = ("write-bw", "send-bw", "read-bw")
_TRAFFIC = (*workloads.BASIC, "qps-64", "qps-640", "beside-bulk", "read-beside")
_BOTH_WAYS = ("zwarp", "zwarp-hand")
_DEFAULTS = ("zwarp-crc", "zwarp-crc-hand")
_BOTH_LINKS = ("zwarp", "zwarp-roce")
_LINKS_AND_WAYS = (*_BOTH_WAYS, "zwarp-roce", "zwarp-roce-hand")
_CRC_SPEED = _against("crc-native", "zwarp", ">=", 0.9, "isa-l")

# By group. TCP has one kind of transfer, so one row of it serves for several.
MODULE = {
    "main": [
        *(_against(row, peer, ">=", 2, "tcp", their_row="write-bw")
          for row in _BULK for peer in _LINKS_AND_WAYS),
        *(_against(row, peer, "<=", 1.1, "tcp", their_row="write-lat")
          for row in ("write-lat", "send-lat") for peer in _LINKS_AND_WAYS),
        *(_against("write-64k-lat", peer, "<=", 1, "tcp") for peer in _LINKS_AND_WAYS),
        *(Target(Cell(row, peer), ">=", 0.85, "one QP", [Cell("write-64k", peer)])
          for row in ("qps-64", "qps-640") for peer in _LINKS_AND_WAYS),
        *(_against(row, peer, ">=", 1, "tcp")
          for row in ("sockets-64k", "sockets-1m") for peer in _BOTH_LINKS)],
    "more": [
        *(_against("write-64k", peer, ">=", 1.2, "tcp") for peer in _BOTH_WAYS),
        *(_against("write-rate", peer, ">=", 2, "tcp") for peer in _BOTH_WAYS),
        *(Target(Cell("write-bw", peer), ">=", 0.8, "CRC limit",
                 [Cell("write-bw", without), Cell("crc-kernel", "zwarp")], crc_limit)
          for peer, without in zip(_DEFAULTS, _BOTH_WAYS)),
        *(_against(row, "zwarp", ">=", 1, "tcp") for row in ("nvme-4k", "nvme-128k")),
        _CRC_SPEED],
    "drivers": [
        *(target for row in ("write-lat", "send-lat") for target in (
            _against(row, "zwarp", "<", 1, "siw"), _against(row, "zwarp-hand", "<=", 0.5, "rxe"))),
        *(_against("read-lat", peer, "<=", 0.6, "siw", "rxe") for peer in _BOTH_WAYS),
        # Beside a bulk flow, ib_send_lat -e hangs on rxe.
        *(_against("beside-bulk", peer, "<", 1, "siw") for peer in _BOTH_WAYS),
        *(_against("read-beside", peer, "<", 1, "siw", "rxe") for peer in _BOTH_WAYS),
        _against("write-bw", "zwarp-strict", ">=", 4, "siw"),
        *(_against(row, "zwarp", ">=", 2, "siw") for row in ("nvme-4k", "nvme-128k")),
        *(_against(row, "zwarp-roce", "<=", 1, "rxe") for row in ("connect", "connect-burst"))],
    "links": [
        *_like_iwarp("zwarp", [*_TRAFFIC, "nvme-4k", "nvme-128k"]),
        *_like_iwarp("zwarp-hand", _TRAFFIC),
        *(target for peer in _DEFAULTS for target in _like_iwarp(peer, ["write-bw"]))],
}
ENGINE = {
    "main": [
        *(Target(Cell(row, peer), ">=", 0.9, "CRC ceiling",
                 [Cell("write-bw", f"ceiling-{way}-crc") for way in ("write", "splice")], max)
          for row in _BULK for peer in _DEFAULTS),
        *(_against(row, peer, ">=", 1, "tcp", their_row="write-bw")
          for row in _BULK for peer in _BOTH_WAYS),
        *(_against("send-lat", peer, "<=", 1.2, "tcp") for peer in _DEFAULTS),
        *(_against("write-lat", peer, "<=", 1, "tcp-blocking") for peer in _DEFAULTS),
        _against("ucx-lat", "zwarp-crc", "<=", 1.2, "tcp"),
        _against("ucx-bw", "zwarp-crc", ">=", 0.85, "tcp"),
        *(_against("write-rate", peer, ">=", 4, "tcp") for peer in _DEFAULTS)],
    "more": [_CRC_SPEED],
}


def cells(targets: Sequence[Target]) -> list[Cell]:
    """In the order of the rows and peers, which has the default settings first."""
    return sorted({cell for target in targets for cell in (target.cell, *target.sources)},
                  key=lambda cell: (list(workloads.ALL).index(cell.row),
                                    list(peers.ALL).index(cell.peer)))


class Verdict(NamedTuple):
    """The figures are None if every run of one of the cells failed."""

    target: Target
    figure: Optional[float] = None
    yardstick: Optional[float] = None
    ratio: Optional[float] = None
    holds: bool = False


def judge(target: Target, samples: Samples) -> Verdict:
    runs = [samples[row][peer] for row, peer in (target.cell, *target.sources)]
    if not all(runs):
        return Verdict(target)
    figure, *sources = (results.medians(each)["figure"] for each in runs)
    yardstick = target.yardstick(sources)
    ratio = figure / yardstick
    return Verdict(target, figure, yardstick, ratio,
                   _RELATIONS[target.relation](ratio, target.factor))


def table(verdicts: Sequence[Verdict], rounds: int) -> str:
    lines = [f"{'Row':15}{'Peer':20}{'median':>9}  {'Against':20}{'median':>9}{'ratio':>8}  Target"]
    for target, figure, yardstick, ratio, holds in verdicts:
        ours, theirs = ("-" if each is None else f"{each:.1f}" for each in (figure, yardstick))
        lines.append(f"{target.cell.row:15}{target.cell.peer:20}{ours:>9}  {target.against:20}"
                     f"{theirs:>9}{'-' if ratio is None else f'{ratio:.2f}':>8}  "
                     f"{target.relation:2} {target.factor:<5g}"
                     + ("holds" if holds else "NO FIGURE" if ratio is None else "MISSED"))
    lines.append(f"{sum(verdict.holds for verdict in verdicts)} of {len(verdicts)} targets hold"
                 + (f", but a verdict takes {ROUNDS} rounds" if rounds < ROUNDS else ""))
    if any(verdict.target.yardstick is crc_limit for verdict in verdicts):
        lines.append("CRC limit = 1 / (1 / write-bw with crc=0 + 2 / crc-kernel)")
    return "\n".join(lines)


def as_json(verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    return [{**target.cell._asdict(), "median": figure, "against": target.against,
             "yardstick": yardstick, "ratio": ratio, "relation": target.relation,
             "factor": target.factor, "holds": holds}
            for target, figure, yardstick, ratio, holds in verdicts]
