# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""python3 -m peer PROGRAM DEVICE HOST PORT ADDRESS OTHER_ADDRESS GROUP...

Runs modules of peer.cases from ADDRESS against the RDMA device DEVICE, which the verbs-test
PROGRAM drives at HOST (ADDRESS@NETNS). Both listen on PORT. OTHER_ADDRESS is a second address
of the peer's. PROGRAM may be several words. With ZWARP_COUNTERS set, the device is taken to be
the user-level engine's.
"""

import importlib
import sys
import time
import traceback

from .cases import Rig
from .connection import PATIENCE


def main(program: str, device: str, host: str, port: str, address: str, other_address: str,
         *groups: str) -> int:
    modules = {group: importlib.import_module(f"{__package__}.cases.{group}") for group in groups}
    cases = {f"{group}.{name}": case for group, module in modules.items()
             for name, case in vars(module).items() if name.startswith("case_")}
    rig = Rig(program, device, host, int(port), address, other_address)
    passed = 0
    for name, case in cases.items():
        start = time.monotonic()
        print(f"{name}: ", end="", flush=True)
        try:
            try:
                case(rig)
            finally:
                rig.reset()
        except (AssertionError, OSError):
            print(f"FAILED\n{traceback.format_exc()}")
            if time.monotonic() - start >= PATIENCE:
                break
        else:
            passed += 1
            print(f"ok, {(time.monotonic() - start) * 1000:.0f} ms")
    rig.close()
    if passed < len(cases):
        return 1
    print(f"all {passed} cases passed")
    return 0


sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 7 else __doc__)
