# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the module needs in order to use many CPUs. Two cannot show the gain itself."""

import re

import pytest

from harness.guest import drivers, qemu
from support import consumer, verbs

TRACING = "/sys/kernel/tracing"
QUEUES = "/sys/devices/virtual/workqueue"
ON_FIRST_CPU = ["taskset", "-c", 0]


def trace(guest, event):
    guest.write(f"{TRACING}/trace", "\n")
    # Programs' names would cost a tracepoint in the scheduler, which QEMU patches badly.
    guest.override(f"{TRACING}/options/record-cmd", 0)
    guest.override(f"{TRACING}/events/{event}/enable", 1)


def workers_cpus(guest, pattern=""):
    """Return where workers have met the event since the last call, but for interrupts."""
    found = re.findall(rf"-(\d+) +\[(\d+)\] \S\S\.\S+ .*{pattern}", guest.read(f"{TRACING}/trace"))
    guest.write(f"{TRACING}/trace", "\n")
    tasks = guest.run(["sh", "-c", "cat /proc/[0-9]*/stat"], check=False).stdout
    workers = re.findall(r"(?m)^(\d+) \(kworker/", tasks)
    return {int(cpu) for pid, cpu in found if pid in workers}


def keep_to_the_vectors_cpu(guest, queue):
    """Left alone, the kernel takes any CPU that shares a cache with it."""
    guest.write(f"{QUEUES}/{queue}/affinity_scope", "cpu")
    guest.undo.callback(guest.write, f"{QUEUES}/{queue}/affinity_scope", "default")
    guest.override(f"{QUEUES}/{queue}/affinity_strict", 1)


@pytest.mark.lean
def test_each_cq_calls_its_own_pollers(pair):
    verbs.run_cases(pair, "cpus/busy-poll")


@pytest.mark.kernels("6.12")
@pytest.mark.uninstrumented  # those kernels have no tracing
def test_workers_follow_the_vector_within_their_mask(pair, guest):
    def receiving_cpus():
        cases = guest.run([*ON_FIRST_CPU, *pair.verbs_test("cpus/last-vector")])
        verbs.expect_all_passed(cases)
        rc, ud = cases.expect(r"RC (\d+), UD (\d+)").groups()
        return workers_cpus(guest, f"qpn=(?:{rc}|{ud}) ")

    keep_to_the_vectors_cpu(guest, "zwarp")
    trace(guest, "zwarp/zwarp_completion")
    assert receiving_cpus() == {qemu.CPUS - 1}
    guest.override(f"{QUEUES}/zwarp/cpumask", 1)
    assert receiving_cpus() == {0}


@pytest.mark.long
@pytest.mark.kernels("6.12")
@pytest.mark.uninstrumented
@pytest.mark.networks("side_by_side")
def test_a_ulps_workers_follow_its_vector(pair, guest, port):
    keep_to_the_vectors_cpu(guest, "zwarp_kernel")
    trace(guest, "zwarp/zwarp_request")
    consumer.run(pair, port, ON_FIRST_CPU)
    assert workers_cpus(guest) == {1}


@pytest.mark.lean
@pytest.mark.roce
def test_ud_qps_have_a_port_for_each_cpu_unless_ports_are_scarce(pair, guest, port):
    def count_ports():
        cases = guest.run(pair.verbs_test("cpus/datagram-ports"), timeout=verbs.TIMEOUT)
        verbs.expect_all_passed(cases)
        return int(cases.expect(r"(\d+) ports")[1])

    assert count_ports() == qemu.CPUS
    guest.override(f"{drivers.PARAMETERS}/ports", f"{port + 1}-{port + 7}")
    assert count_ports() == 1


@pytest.mark.long
@pytest.mark.kernels("6.12")
@pytest.mark.uninstrumented
def test_a_worker_shares_its_cpu_without_sleeping(pair, guest, port):
    def seconds_on_cpu():
        return int(guest.read(f"/proc/{spinner.pid}/schedstat").split()[0]) / 1e9

    def uptime():
        return float(guest.read("/proc/uptime").split()[0])

    def watch(client):
        first = pair.server.link_bytes()
        guest.until("stream", lambda: pair.server.link_bytes() > first + 16 * verbs.MIB or None)
        start, had = uptime(), seconds_on_cpu()
        guest.until("stream", lambda: pair.server.link_bytes() > first + 200 * verbs.MIB or None,
                    verbs.TIMEOUT)
        # The scheduler would give it a hundredth beside a worker of the highest priority.
        assert seconds_on_cpu() - had > (uptime() - start) / 25

    guest.override(f"{QUEUES}/zwarp/cpumask", 1)
    spinner = guest.spawn([*ON_FIRST_CPU, "sh", "-c", "while :; do :; done"])
    trace(guest, "timer/hrtimer_start")
    # This server does not poll, so the worker receives all of the stream.
    command = ["taskset", "-c", 1, "ib_write_bw", "-F", "-p", port, "-s", verbs.MIB, "-n", 256]
    pair.converse([*command, "-d", pair.server.device],
                  [*command, "-d", pair.client.device, pair.server.ipv4], port, verbs.TIMEOUT,
                  watch)
    assert not workers_cpus(guest, "function=hrtimer_wakeup")
    verbs.run_stream(pair, port + 1, 5)
