# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""QEMU's live migration, which Writes a guest's memory while the guest is changing it."""

import filecmp
import itertools
import json
import time

import pytest

from harness import host
from support import stock

pytestmark = [pytest.mark.kernels(), pytest.mark.user_level("namespaces")]

MEMORY = 64 << 20
PASSES, BUSY_START, BUSY_END = 15 << 20, 16 << 20, 48 << 20

# A Multiboot kernel. Each pass changes every word of its busy memory, and is counted.
GUEST = f"""
        .long 0x1badb002, 0, -0x1badb002
        .globl _start
_start: mov ${BUSY_START}, %edi
1:      add %edi, (%edi)
        add $4, %edi
        cmp ${BUSY_END}, %edi
        jb 1b
        incl {PASSES}
        jmp _start
"""


class Qemu:
    def __init__(self, node, kernel, *options):
        self.process = node.spawn(
            ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-accel", "tcg", "-qmp",
             "stdio", "-m", MEMORY >> 20, "-kernel", kernel, *options], stdin="pipe")
        self.numbers = itertools.count()
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        number = next(self.numbers)
        request = {"execute": command, "id": number,
                   "arguments": {key.replace("_", "-"): each for key, each in arguments.items()}}
        self.process.send(json.dumps(request).encode() + b"\n")
        reply = json.loads(self.process.expect(rf'^.*"id": {number}\b.*\n')[0])
        assert "error" not in reply, self.process
        return reply["return"]

    def passes(self):
        shown = self.ask("human-monitor-command", command_line=f"xp /1wu {PASSES}")
        return int(shown.split()[-1])

    def rounds(self):
        return self.ask("query-migrate").get("ram", {}).get("dirty-sync-count", 0)

    def has_completed(self):
        status = self.ask("query-migrate").get("status")
        assert status != "failed", self.process
        return status == "completed"

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.process
            time.sleep(0.05)


def migrate(pair, port, kernel, pin_all):
    address = f"rdma:{pair.server.ipv4}:{port}"
    source = Qemu(pair.client, kernel)
    target = Qemu(pair.server, kernel, "-S", "-incoming", "defer")
    for end in (source, target):
        end.ask("migrate-set-capabilities",
                capabilities=[{"capability": "rdma-pin-all", "state": pin_all}])
    target.ask("migrate-incoming", uri=address)
    source.wait_until(source.passes)

    # The guest changes more than can be sent in 1 ms, and so runs on through round after round.
    source.ask("migrate-set-parameters", max_bandwidth=10 << 30, downtime_limit=1)
    source.ask("migrate", uri=address)
    source.wait_until(lambda: source.has_completed() or source.rounds() > 5)
    source.ask("migrate-set-parameters", downtime_limit=60_000)
    for end in (source, target):
        end.wait_until(end.has_completed)

    dumps = [kernel.with_name("source"), kernel.with_name("target")]
    for end, dump in zip((source, target), dumps):
        end.ask("pmemsave", val=0, size=MEMORY, filename=str(dump))
    filecmp.clear_cache()
    assert filecmp.cmp(*dumps, shallow=False)

    target.ask("cont")
    target.wait_until(lambda: target.passes() > source.passes())
    for end in (source, target):
        end.ask("quit")
        end.process.wait()


@pytest.mark.parametrize("times", [1, stock.long(10)])
def test_live_migration(pair, port, times):
    kernel = pair.server.guest.shared / "kernel"
    kernel.with_suffix(".s").write_text(GUEST)
    host.output(["gcc", "-m32", "-nostdlib", "-static", "-Wl,-N,-Ttext=0x100000,--build-id=none",
                 "-o", kernel, kernel.with_suffix(".s")])
    for number in range(times):
        with stock.placing([pair.server], BUSY_END - BUSY_START):
            migrate(pair, port + number, kernel, pin_all=number % 2 == 1)
    counters = pair.server.counters()
    print(f"{counters['rx_changed_frames']} frames changed while they were sent")
    assert counters["crc_errors"] == 0
