# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Loads a disk or a file with fio, which verifies all that it writes."""

import signal
from typing import NamedTuple

from support.storage import DISK_MIB, carrying, expect_no_errors

MIB = 1 << 20
MIXED_SIZES = "--bssplit=512/20:1536/10:4k/20:9k/10:33k/10:64k/10:128k/10:516k/5:1m/5"


class Tally(NamedTuple):
    error: int
    written: int
    verified: int


def _fio(path, *options):
    # Percentiles in an interim report race with the running job, and fio then prints an error.
    return ["fio", "--thread", "--minimal", f"--filename={path}", "--fallocate=none",
            "--clat_percentiles=0",
            "--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0", *options]


def _tallies(process):
    """Return fio's latest report on each job."""
    rows = [line.split(";") for line in process.stdout.split("\n")[:-1] if line.startswith("3;")]
    return {row[2]: Tally(int(row[4]), int(row[46]) << 10, int(row[5]) << 10) for row in rows}


def write_and_verify(node, path, mib, direct=True):
    """Write blocks of 512 bytes to 1 MiB in random order, then drop the cache and read them."""
    size = mib * MIB
    how = ["--direct=1", "--ioengine=libaio", "--iodepth=16"] if direct else ["--end_fsync=1"]
    fio = node.run(_fio(path, "--name=job", "--rw=randwrite", f"--size={size}", MIXED_SIZES, *how),
                   timeout=600)
    assert _tallies(fio) == {"job": Tally(0, size, size)}, fio


def verify(pair, path, soak, **options):
    """The data must come back, by way of both devices."""
    mib = 32 if soak else 6
    with carrying(pair, mib * MIB):
        write_and_verify(pair.client, path, mib, **options)
    expect_no_errors(pair)


class Load:
    """fio, writing and verifying until it is stopped.

    The job "busy" keeps the queue full. It goes over the same blocks again and again, so it would
    miss a lost write. The job "once" would not: it writes each block once, slowly enough to last.
    """

    def __init__(self, node, path):
        self._guest = node.guest
        rate = 2 * MIB // node.guest.kernel.slowdown
        self.fio = node.spawn(_fio(
            path, "--status-interval=300ms", "--direct=1", "--ioengine=libaio", "--iodepth=8",
            "--verify_backlog=16",
            "--name=busy", "--rw=write", "--bs=128k", "--size=16m", "--time_based", "--runtime=1d",
            "--name=once", "--rw=randwrite", "--bsrange=512-64k", "--offset=16m",
            f"--size={DISK_MIB - 16}m", f"--rate=,{rate}"))
        self.expect_progress()

    def _await(self, what, condition):
        def probe():
            assert self.fio.status is None and not self.fio.stderr, self.fio
            tallies = _tallies(self.fio)
            return len(tallies) == 2 and condition(tallies) and tallies

        return self._guest.until(what, probe, 120)

    def expect_progress(self):
        """Wait until each job has verified a write that it had not finished before this call."""
        # The latest report may be older than the call.
        seen = len(self.fio.stdout)
        start = self._await("report from fio", lambda _: len(self.fio.stdout) > seen)
        self._await("progress", lambda now: all(
            now[job].verified > start[job].written for job in start))

    def finish(self):
        self.expect_progress()
        self.fio.kill(signal.SIGINT)
        self.fio.wait(check=False)
        assert [job.error for job in _tallies(self.fio).values()] == [0, 0], self.fio
        assert not self.fio.stderr, self.fio
