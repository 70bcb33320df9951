# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Registered memory behaves as if pinned. The module does pin it, and so is the reference."""

import re

import pytest

from harness.guest import drivers
from support import stock, verbs

# With these, jemalloc gives freed pages back at once.
EAGER_JEMALLOC = "dirty_decay_ms:0,muzzy_decay_ms:0,tcache:false"


def run_with(pair, libraries, cases=("unmapping/", "moving/", "freeing/"), **env):
    command = ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"', libraries,
               *pair.verbs_test(*cases)]
    process = pair.server.guest.run(command, env=env, timeout=verbs.TIMEOUT)
    verbs.expect_all_passed(process)
    assert "cannot be preloaded" not in process.stderr
    return process


@verbs.both_engines
@pytest.mark.parametrize("crc, options", [(1, []), (0, ["--by-hand"])], ids=["rdma_cm", "by_hand"])
@pytest.mark.roce
def test_unmapping(pair, crc, options):
    drivers.set_parameters(pair.server.guest, crc=crc)
    verbs.run_cases(pair, "unmapping/", "moving/", options=options)


# A sanitizer has its own allocator, and rightly objects to a Write to a freed block.
@pytest.mark.user_level("side_by_side")
@pytest.mark.roce
def test_freeing(pair):
    verbs.run_cases(pair, "freeing/")


@pytest.mark.kernels()
@pytest.mark.user_level("side_by_side")
@pytest.mark.parametrize("function, patched", [("shmdt", False), ("getppid", True)])
def test_breakpoint_before_the_start(pair, function, patched):
    process = pair.server.guest.run(
        ["gdb", "-nx", "-batch", "-ex", "set breakpoint pending on", "-ex", f"break {function}",
         "-ex", "run", "--args", *pair.verbs_test("unmapping/failed-calls")], timeout=verbs.TIMEOUT)
    verbs.expect_all_passed(process)
    assert ("the C library cannot be patched" not in process.stderr) == patched


@pytest.mark.kernels()
@pytest.mark.user_level("side_by_side")
class TestBesideOtherHooks:
    def test_jemalloc(self, pair):
        run_with(pair, "libjemalloc.so.2", MALLOC_CONF=EAGER_JEMALLOC)

    @pytest.mark.parametrize("mode", ["bistro", "reloc"])
    def test_ucx(self, pair, mode):
        """UCX 1.13's hook on mremap loses the address to move to, so those cases are left out."""
        process = run_with(pair, "libucm.so.0 build/tests/programs/ucx_hooks",
                           ["unmapping/", "freeing/"], UCX_MEM_MMAP_HOOK_MODE=mode)
        process.expect(r"^UCX saw [1-9]\d+ unmappings$")

    def test_libfabric(self, pair):
        process = run_with(pair, "build/tests/programs/libfabric_hooks",
                           FI_MR_CACHE_MONITOR="memhooks")
        process.expect("^libfabric has patched munmap$")


@pytest.mark.kernels()
@pytest.mark.user_level("loopback")
@pytest.mark.parametrize("monitor", ["memhooks", "userfaultfd"])
def test_mpi_unmaps_what_its_cache_has_registered(pair, monitor):
    node = pair.server
    stock.give_libfabric_an_interface(node)
    with stock.placing([node], 40 << 20):
        job = node.run(
            ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 2,
             *stock.MPI_TRANSPORTS["ofi"], "--mca", "mpi_yield_when_idle", 1,
             "build/tests/programs/mpi_unmap"],
            env={"HOME": "/run", "TMPDIR": "/run", "FI_MR_CACHE_MONITOR": monitor}, timeout=300)
    assert sorted(re.findall(r"rank (\d) verified", job.stdout)) == ["0", "1"]
