# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/demo: zwarp in a guest, for a look, a prompt or one command."""

import argparse
import shlex
import sys
from pathlib import Path

from . import terminal
from .bench import perftest
from .cli import progress, run_main, split_at_dashes
from .fetch import kernels, packages
from .guest import drivers, network, qemu, sandbox
from .guest.guest import Guest
from .guest.network import Pair

_SHOWN = (("ib_write_bw", ["-s", "1048576", "-n", "200"]),
          ("ib_write_lat", ["-s", "8", "-n", "1000"]))

_BANNER = """
You are root in a guest running Linux {release}, with two RDMA devices joined by veth:
  {server.device} on {server.netdev}: {server.ipv4}, {server.ipv6}
  {client.device} on {client.netdev}: {client.ipv4}, {client.ipv6}
Try:
  ibv_devinfo
  ib_write_bw -R -d {server.device} & sleep 2; ib_write_bw -R -d {client.device} {server.ipv4}
  rdma statistic show
Your files are at their usual paths. What you write is lost when you leave, except in
folders given with --share. Leave with exit.
"""


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text).resolve()


def _parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="scripts/demo", usage="%(prog)s [options] [--shell | -- COMMAND [ARGUMENT...]]",
        description="Build zwarp, load it in a QEMU guest, and show ibv_devinfo, ib_write_bw and "
        "ib_write_lat there; then the same on the user-level engine, on this machine's loopback. "
        "The host's kernel is left alone; root is needed only to install "
        "missing packages.",
        epilog="COMMAND runs as root in the guest, in the current folder, and its exit status is "
        "returned. It finds zwarp0 at 10.0.0.1 and zwarp1 at 10.0.0.2.")
    parser.add_argument("--shell", action="store_true", help="give a prompt in the guest")
    parser.add_argument("--native", action="store_true",
                        help="show only the user-level engine, and boot no guest")
    parser.add_argument("--kernel", metavar="SERIES", default=kernels.default_series(),
                        help=f"{' or '.join(kernels.ALL)} (default: %(default)s)")
    parser.add_argument("--share", metavar="FOLDER", type=_folder, action="append", default=[],
                        help="let the guest's writes to this folder reach the host")
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument("--roce", dest="driver", action="store_const", const="zwarp_roce",
                         help="give the guest RoCE links in place of iWARP links")
    devices.add_argument("--driver", choices=drivers.NAMES,
                         help="the type of link; siw and rxe are the kernel's drivers, to compare")
    parser.set_defaults(driver="zwarp")
    parser.add_argument("--debug", action="store_true", help="turn on slub_debug")

    own, command = split_at_dashes(words)
    options = parser.parse_args(own)
    if "--" in words and not command:
        parser.error("a command must follow --")
    if command and options.shell:
        parser.error("give either --shell or a command")
    if options.native and (command or options.shell):
        parser.error("--native takes no command; use build/bin/zwarp run for your own")
    if options.native and options.driver != "zwarp":
        parser.error("--roce and --driver are for a guest; ZWARP_TRANSPORT sets the user-level "
                     "engine's kind under build/bin/zwarp run")
    return options, command


def _show(pair: Pair, launcher: str = "") -> None:
    print(f"$ {launcher}ibv_devinfo", pair.server.run(["ibv_devinfo"]).stdout, sep="\n", flush=True)
    for tool, arguments in _SHOWN:
        progress(f"Running {tool} from {pair.client.device} to {pair.server.device}")
        client = perftest.run(pair, tool, arguments)
        perftest.rows(client)
        words = client.argv[client.argv.index(tool):]
        print(f"$ {launcher}{shlex.join(words)}", client.stdout, sep="\n", flush=True)


def _show_natively() -> None:
    progress("Now with no module and no root: the user-level engine, on 127.0.0.1")
    with sandbox.Sandbox() as box:
        _show(sandbox.connect(box, "loopback"), f"{sandbox.COMMAND} run -- ")


def main() -> int:
    options, command = _parse(sys.argv[1:])
    packages.require(packages.NATIVE if options.native else packages.GUEST)
    if options.native:
        _show_natively()
        return 0
    kernel = kernels.get(options.kernel)
    drivers.prepare(options.driver, kernel)

    progress(f"Booting Linux {kernel.release} "
             + ("with KVM" if qemu.kvm_looks_usable() else "under emulation (no usable KVM)"))
    with Guest(qemu.Machine(kernel, options.debug, options.share)) as guest:
        progress(f"Loading {options.driver}")
        pair = network.side_by_side(guest)
        for node in pair:
            drivers.attach(node, options.driver)

        status = 0
        try:
            if options.shell:
                print(_BANNER.format(release=kernel.release, **pair._asdict()), flush=True)
                status = terminal.attach(guest, [r"PS1=zwarp-guest:\w# ", "bash", "--norc", "-i"])
            elif command:
                status = terminal.attach(guest, command)
            else:
                _show(pair)
        finally:
            guest.check_kernel()

    if not options.shell and not command:
        if not guest.kvm:
            progress("These figures are the emulator's; scripts/bench compares drivers on it")
        try:
            _show_natively()
        except sandbox.NoNamespaces as error:
            progress(f"Leaving that out, since this machine {error}")
        roce = " --roce" if pair.server.has_roce_link else ""
        progress(f"Done. For a prompt in the guest, run scripts/demo{roce} --shell")
    return status


if __name__ == "__main__":
    run_main("scripts/demo", main)
