# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Starting QEMU."""

import ctypes
import os
import re
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Optional, Sequence

from .. import host
from ..fetch import packages
from ..fetch.kernels import Kernel

CPUS = 2
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl

_COMMAND_LINE = [
    "console=ttyS0", "loglevel=5", "oops=panic", "panic=-1", "nokaslr", "mitigations=off",
    "tsc=reliable", "no_timer_check", "cryptomgr.notests", "net.ifnames=0",
    # Guest.start_all_cpus() explains these two.
    "maxcpus=1", "noreplace-smp",
]
_DEBUG_COMMAND_LINE = ["slub_debug=FZP", "sysctl.kernel.hung_task_timeout_secs=60"]
# KASAN checks the heap there.
_INSTRUMENTED_COMMAND_LINE = ["rcupdate.rcu_cpu_stall_timeout=120"]
# inside/init.sh finds the first in its environment.
_SYSTEMD_COMMAND_LINE = ["with_systemd=1", "systemd.default_timeout_start_sec=600"]


@dataclass(frozen=True)
class Card:
    """A guest's eth0. On a socket virtio-net has no scatter-gather, and so no zero-copy."""

    cable: int  # the descriptor that takes its frames
    is_tap: bool
    mac: str

    @property
    def driver(self) -> str:
        return "virtio_net" if self.is_tap else "e1000"

    def arguments(self) -> list[str]:
        backend, model = ("tap", "virtio-net-pci") if self.is_tap else ("socket", "e1000")
        return ["-netdev", f"{backend},id=cable,fd={self.cable}",
                "-device", f"{model},netdev=cable,mac={self.mac},romfile="]


@dataclass(frozen=True)
class Machine:
    """What a guest is made of."""

    kernel: Kernel
    debug: bool = False  # check the kernel's heap, at some cost in speed
    shares: Sequence[Path] = ()  # host folders that the guest may write to
    card: Optional[Card] = None
    memory_mib: int = 3072
    root: Path = Path("/")  # the system that it runs, with a Python and the kernel's modules
    systemd: bool = False  # boot that system in earnest, with its own init and udev


def kvm_looks_usable() -> bool:
    """Some virtual machines have a /dev/kvm without the processor feature behind it."""
    return (os.access("/dev/kvm", os.R_OK | os.W_OK)
            and bool(re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())))


def start(machine: Machine, initramfs: Path, log: Path, channel: socket.socket,
          kvm: bool) -> "subprocess.Popen[bytes]":
    """Start QEMU, with the agent's port on channel, and the console and any errors in log."""
    command_line = _COMMAND_LINE + ([] if kvm else _emulated_clock())
    if machine.kernel.instrumented:
        command_line += _INSTRUMENTED_COMMAND_LINE
    elif machine.debug:
        command_line += _DEBUG_COMMAND_LINE
    if machine.systemd:
        command_line += _SYSTEMD_COMMAND_LINE
    argv = [
        host.which("qemu-system-x86_64") or "qemu-system-x86_64",
        "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
        *(["-accel", "kvm", "-cpu", "host"] if kvm else
          ["-accel", "tcg,thread=multi", "-cpu", _emulated_cpu()]),
        # The lean kernel finds its CPUs in the MP table, which lists one for each socket.
        "-smp", f"{CPUS},sockets={CPUS}" if machine.kernel.instrumented else str(CPUS),
        "-m", str(machine.memory_mib),
        "-kernel", str(machine.kernel.image), "-initrd", str(initramfs),
        "-append", " ".join(command_line),
        "-device", "virtio-serial-pci",
        "-chardev", f"socket,id=agent,fd={channel.fileno()}",
        "-device", "virtserialport,chardev=agent",
        *_export("host", machine.root, ",readonly=on"),
    ]
    if machine.kernel.instrumented:
        # The default machine works out its interrupt routes in ACPI code: minutes under KASAN.
        argv += ["-machine", "q35"]
    for index, folder in enumerate(machine.shares):
        argv += _export(f"share{index}", folder)
    inherited = [channel.fileno()]
    if machine.card:
        inherited.append(machine.card.cable)
        argv += machine.card.arguments()

    with open(log, "wb") as console:
        return subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=console, stderr=console,
                                pass_fds=inherited, preexec_fn=detach)


def detach() -> None:
    """Prepare a process that is about to become QEMU."""
    # Out of Ctrl-C's reach, but in the harness's scheduling group, where idle work yields.
    os.setpgid(0, 0)
    # QEMU must not outlive the harness, even one that is killed.
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _emulated_clock() -> list[str]:
    """The guest counts the host's cycles. On a busy host it can misjudge their rate tenfold."""
    found = re.search(r"bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text())
    # On x86 that figure is twice the rate, in MHz.
    return [f"tsc_early_khz={round(float(found[1]) * 500)}"] if found else []


def _emulated_cpu() -> str:
    """Emulated AVX is slow, but other distributions may have built their programs for it."""
    return "Westmere" if packages.on_debian_12() else "max"


def _export(tag: str, folder: Path, options: str = "") -> list[str]:
    path = str(folder).replace(",", ",,")
    return ["-virtfs",
            f"local,mount_tag={tag},path={path},security_model=none,multidevs=remap{options}"]
