# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The same random calls on rxe, the user-level engine and a RoCE link, which must answer alike.

tests/differential/ makes the calls and prints the answers. differences.txt lists where the
engine parts from rxe, and roce_link_differences.txt where the link does.
To see one episode's trace, give the program its seed and name, under `scripts/demo --driver rxe`.
"""

import itertools
import re
from pathlib import Path

import pytest

from harness.guest import drivers
from support.user_level import RUN

PROGRAM = "build/tests/differential/differential"
ENGINE = [*RUN, "--engine", "user", "--"]


def episodes(trace):
    """Return each episode's lines, by its seed and name."""
    parts = (part.splitlines() for part in trace.split("== ")[1:])
    return {title: lines for title, *lines in parts}


def fields(line):
    label, _, rest = line.partition(": ")
    return label, dict(field.split("=") for field in rest.split())


def differences(reference, trace):
    """Yield (place, difference), the latter as "EPISODE: LABEL: FIELD REFERENCE -> OTHER"."""
    expected, got = episodes(reference), episodes(trace)
    assert expected and list(expected) == list(got)
    for title, lines in expected.items():
        seed, name = title.split()
        for number, pair in enumerate(zip([*lines, "end: "], [*got[title], "end: "]), 1):
            place = f"seed {seed}, line {number}"
            if (any(line.startswith("FAILED") for line in pair)
                    or fields(pair[0])[0] != fields(pair[1])[0]):
                yield place, f"{name} is out of step: {pair}"
                break
            (label, ours), (_, theirs) = map(fields, pair)
            # An answer may have more fields than another only if one that both have differs too.
            for field in ours:
                if theirs.get(field, ours[field]) != ours[field]:
                    yield place, f"{name}: {label}: {field} {ours[field]} -> {theirs[field]}"


def judge(found, listing):
    """Return the differences that no pattern matches, and the patterns that match none."""
    patterns = [line for line in listing.splitlines() if line and not line.startswith("#")]
    unlisted, unused = {}, set(patterns)
    for place, difference in found:
        matching = {pattern for pattern in patterns if re.fullmatch(pattern, difference)}
        unused -= matching
        if not matching:
            unlisted.setdefault(difference, place)
    return [f"{difference} ({place})" for difference, place in unlisted.items()], sorted(unused)


def test_the_comparison_misses_nothing():
    reference = "== 1 a\nserver x: p=1 q=2\n== 1 b\nserver y: p=1\nserver z: p=1\n"
    trace = "== 1 a\nserver x: p=3 q=4\n== 1 b\nserver y: p=1\n"
    unlisted, unused = judge(differences(reference, trace), "a: server x: p 1 -> 3\nb: gone")

    assert unlisted == ["a: server x: q 2 -> 4 (seed 1, line 1)",
                        "b is out of step: ('server z: p=1', 'end: ') (seed 1, line 2)"]
    assert unused == ["b: gone"]


def play(pair, port, devices, first, seeds, *prefixes):
    """Return for each prefix its run over IPv4 and over IPv6, which all go at the same time."""
    server, client = pair.server, pair[devices - 1]
    ports = itertools.count(port, 2)
    runs = [[server.spawn([*prefix, PROGRAM, getattr(server, family), getattr(client, family),
                           next(ports), seed, seeds])
             for family, seed in [("ipv4", first), ("ipv6", first + seeds)]] for prefix in prefixes]
    return [[run.wait(180 * seeds, check=False) for run in each] for each in runs]


def compare(references, runs, listing):
    patterns = "".join(Path(__file__).with_name(name).read_text()
                       for name in (listing, "rxe_differences.txt"))
    unlisted, unused = judge([found for reference, run in zip(references, runs)
                              for found in differences(reference.stdout, run.stdout)], patterns)
    if unlisted or unused:
        pytest.fail("\n".join(["Not listed:", *unlisted, "Listed, but not seen:", *unused]))
    assert [run.status for run in references + runs] == [0, 0, 0, 0]


@pytest.mark.kernels("6.12")
@pytest.mark.networks("side_by_side")
@pytest.mark.parametrize("devices, first, seeds", [
    (2, 1, 1),
    pytest.param(2, 100, 20, marks=pytest.mark.long),
    pytest.param(1, 200, 5, marks=pytest.mark.long)])
def test_the_engine_answers_as_rxe_does(bare_pair, guest, port, devices, first, seeds):
    for node in bare_pair:
        drivers.attach(node, "rxe")
    references, runs = play(bare_pair, port, devices, first, seeds, [], ENGINE)
    drivers.unload(guest, "rxe")  # its devices' own QPs would count as leaks
    compare(references, runs, "differences.txt")


@pytest.mark.long
@pytest.mark.kernels("6.12")
@pytest.mark.networks("side_by_side")
@pytest.mark.parametrize("devices, first, seeds", [(2, 1, 1), (2, 100, 3), (1, 200, 1)])
def test_a_roce_link_answers_as_rxe_does(bare_pair, guest, port, devices, first, seeds):
    """They take turns, since rdma_cm would choose the same device for both."""
    runs = []
    for driver in ("rxe", "zwarp_roce"):
        for node in bare_pair:
            drivers.attach(node, driver)
        runs += play(bare_pair, port, devices, first, seeds, [])
        drivers.unload(guest, driver)
    compare(*runs, "roce_link_differences.txt")
