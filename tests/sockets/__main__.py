# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs under `zwarp run --sockets`: python3 tests/sockets SERVER CLIENT WORD...

SERVER and CLIENT are this host's addresses for the two ends. A word is a module of cases, one
case as MODULE.NAME, or seeds=FIRST-LAST or process-seeds=FIRST-LAST for the differential test.
"""

import faulthandler
import importlib
import sys

import rig


def cases(word):
    kind, _, seeds = word.partition("=")
    if seeds:
        import differential
        run = {"seeds": differential.run, "process-seeds": differential.run_with_processes}[kind]
        first, last = map(int, seeds.split("-"))
        return {f"{kind} {seed}": lambda seed=seed: run(seed) for seed in range(first, last + 1)}
    module, _, only = word.partition(".")
    return {f"{module}.{name}": case for name, case in vars(importlib.import_module(module)).items()
            if name.startswith("case_") and only in ("", name.removeprefix("case_"))}


def main():
    rig.SERVER, rig.CLIENT, *words = sys.argv[1:]
    chosen = {name: case for word in words for name, case in cases(word).items()}
    assert chosen, "there is no such case"
    for name, case in chosen.items():
        print(name, flush=True)
        faulthandler.dump_traceback_later(2 * rig.PATIENCE, exit=True)
        with rig.cleanup:
            case()
    faulthandler.cancel_dump_traceback_later()
    print(f"all {len(chosen)} cases passed")


main()
