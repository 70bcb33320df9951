# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/bench: zwarp against its peers, taking turns in one boot."""

import argparse
import itertools
import os
import sys
from statistics import median
from typing import Callable, Collection, Iterator, Mapping, Sequence

from . import (drivers, host, kernel_source, kernels, network, packages, qemu, sandbox, scale,
               workloads)
from .cli import progress, run_main
from .guest import Guest
from .network import Pair
from .process import CommandFailed
from .workloads import Workload

# Each peer's driver, and the module parameters that make it what it is.
_PEERS: dict[str, tuple[str, dict[str, int]]] = {
    "zwarp": ("zwarp", {"crc": 0}),
    "zwarp-crc": ("zwarp", {"crc": 1}),
    "zwarp-markers": ("zwarp", {"crc": 1, "markers": 1}),
    "zwarp-early": ("zwarp", {"crc": 1, "early_placement": 1}),
    "siw": ("siw", {}),
    "siw-gso": ("siw-gso", {}),
    "rxe": ("rxe", {}),
    "tcp": ("", {}),
    "libfabric": ("", {}),
}
_ONLY_IF_NAMED = ("zwarp-markers", "zwarp-early", "libfabric")
_NATIVE_PEERS = ("zwarp", "zwarp-crc", "tcp", "libfabric")

Samples = dict[str, dict[str, list[float]]]


def _some_of(names: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in names:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return list(dict.fromkeys(text.split(",")))
    return parse


def _between(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return int(text)
    return parse


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Compare zwarp with siw, rxe and plain TCP across veth "
        "in one guest. The peers take turns, so that a busy host slows them all alike.",
        epilog="zwarp has crc=0, zwarp-crc has crc=1, and siw-gso is siw built with try_gso. "
        "zwarp-markers and zwarp-early are zwarp-crc with markers=1 and with early_placement=1, "
        "and run only if --peers names them. libfabric is its tcp provider, in a ping-pong.")
    parser.add_argument("--native", action="store_true",
                        help="instead, measure the user-level engine on this machine's loopback, "
                        "beside tcp and libfabric")
    parser.add_argument("--rows", type=_some_of(workloads.ALL), default=list(workloads.ALL),
                        metavar="A,B", help=f"some of {', '.join(workloads.ALL)}")
    parser.add_argument("--peers", type=_some_of(_PEERS), metavar="A,B",
                        help=f"some of {', '.join(_PEERS)}; ratios are for the first")
    parser.add_argument("--rounds", type=_between(1, 100), default=5, help="(default: 5)")
    parser.add_argument("--seconds", type=_between(1, 60), default=2,
                        help="length of each timed run (default: 2)")
    parser.add_argument("--mtu", type=_between(1280, 65535), default=1500, help="(default: 1500)")
    parser.add_argument("--netem", metavar="SPEC", default="",
                        help='impair each direction, as in "loss 1%% delay 2ms"; see tc-netem(8)')
    parser.add_argument("--kernel", metavar="SERIES", default=kernels.default_series(),
                        help=f"(default: %(default)s; siw needs {kernel_source.SERIES})")
    parser.add_argument("--scale", action="store_true",
                        help="instead, measure zwarp's set-up time and kernel memory for 400 and "
                        "4,000 QPs, and for regions of 100 MiB and 1 GiB; takes only --rounds "
                        "and --kernel")
    options = parser.parse_args()
    if options.native:
        options.peers = options.peers or list(_NATIVE_PEERS)
        if options.scale or options.netem or set(options.peers) - set(_NATIVE_PEERS):
            parser.error("--native takes no --scale or --netem, and only the peers "
                         + ", ".join(_NATIVE_PEERS))
    has_siw = options.kernel == kernel_source.SERIES and packages.on_debian_12()
    options.peers = options.peers or [name for name in _PEERS if name not in _ONLY_IF_NAMED
                                      and (has_siw or "siw" not in name)]
    return options


def _take_turn(pair: Pair, peer: str, options: argparse.Namespace,
               ports: Iterator[int]) -> Iterator[tuple[str, float]]:
    """Yield a figure for each row that works. Only this peer's driver is loaded meanwhile."""
    guest = pair.server.guest
    driver, parameters = _PEERS[peer]
    for node in () if options.native else pair:
        node.set_mtu(options.mtu)
        if options.netem:
            node.netem(options.netem)
        if driver:
            drivers.attach(node, driver)
    drivers.set_parameters(guest, **parameters)

    for row in options.rows:
        workload = workloads.ALL[row]
        measure = {"tcp": workload.over_tcp,
                   "libfabric": workload.over_libfabric}.get(peer, workload.over_rdma)
        try:
            figure = measure(pair, next(ports), options.seconds)
        except CommandFailed as error:
            progress(f"{peer} {row} failed: {error}")
            guest.stop_processes()
        else:
            progress(f"  {peer} {row}: {figure:.1f} {workload.unit}")
            yield row, figure
    guest.restore()
    guest.check_kernel()


def table(workload: Workload, samples: Mapping[str, Sequence[float]]) -> str:
    """Spread is the range over the median. The ratio is the first peer's median over each."""
    first = next(iter(samples))
    title = f"{workload.title}, {workload.unit}"
    lines = [f"{title:26}{'median':>9}{'lowest':>9}{'highest':>9}{'spread':>8}  {first} / peer"
             f" ({'lower' if workload.is_latency else 'higher'} is better)"]
    for peer, figures in samples.items():
        if not figures or not median(figures):
            lines.append(f"  {peer:24}{'failed':>9}")
            continue
        middle, low, high = median(figures), min(figures), max(figures)
        ratio = f"{median(samples[first]) / middle:8.2f}" if samples[first] else ""
        lines.append(f"  {peer:24}{middle:9.1f}{low:9.1f}{high:9.1f}"
                     f"{(high - low) / middle:8.0%}{ratio}")
    return "\n".join(lines)


def _run_rounds(pair: Pair, options: argparse.Namespace) -> Samples:
    samples: Samples = {row: {peer: [] for peer in options.peers} for row in options.rows}
    ports = itertools.cycle(range(20000, 30000))
    for number in range(options.rounds):
        progress(f"Round {number + 1} of {options.rounds}")
        # Each round starts with another peer, in case going first matters.
        start = number % len(options.peers)
        for peer in options.peers[start:] + options.peers[:start]:
            for row, figure in _take_turn(pair, peer, options, ports):
                samples[row][peer].append(figure)
    return samples


def _in_a_guest(options: argparse.Namespace) -> tuple[str, Samples]:
    kernel = kernels.get(options.kernel)
    for driver in filter(None, dict.fromkeys(_PEERS[peer][0] for peer in options.peers)):
        drivers.prepare(driver, kernel)
    progress(f"Booting Linux {kernel.release}")
    with Guest(qemu.Machine(kernel)) as guest:
        samples = _run_rounds(network.side_by_side(guest), options)
    link = f"veth with netem {options.netem}" if options.netem else "veth"
    return (f"Linux {kernel.release}, {'KVM' if guest.kvm else 'emulated'}, {qemu.CPUS} CPUs, "
            f"{link}, MTU {options.mtu}"), samples


def _natively(options: argparse.Namespace) -> tuple[str, Samples]:
    progress("Building the user-level engine")
    with sandbox.Sandbox() as box:
        samples = _run_rounds(sandbox.connect(box, "loopback"), options)
    return f"Linux {os.uname().release}, user-level engine, {host.CPUS} CPUs, loopback", samples


def main() -> int:
    options = _parse()
    if options.scale:
        packages.require(packages.GUEST)
        scale.report(kernels.get(options.kernel), options.rounds)
        return 0
    packages.require({**(packages.NATIVE if options.native else packages.GUEST), **packages.BENCH,
                      **({"libfabric-bin": "fi_pingpong"} if "libfabric" in options.peers else {})})
    setting, samples = (_natively if options.native else _in_a_guest)(options)
    print(f"{setting}, rounds: {options.rounds}")
    for row, by_peer in samples.items():
        print(f"\n{table(workloads.ALL[row], by_peer)}")
    lost = sum(options.rounds - len(figures)
               for by_peer in samples.values() for figures in by_peer.values())
    if lost:
        print(f"scripts/bench: {lost} of the runs failed; see above", file=sys.stderr)
    return 1 if lost else 0


if __name__ == "__main__":
    run_main("scripts/bench", main)
