# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A running guest, and the programs and files in it."""

import dataclasses
import os
import shutil
import socket
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, Optional, Sequence, TypeVar, Union

from .. import host
from ..cli import HarnessError, progress
from . import initramfs, kernel_log, qemu
from .channel import Channel, GuestDied
from .process import CommandFailed, Process, Sink

# A string is a shell command; a sequence is a program and its arguments.
Command = Union[str, Sequence[host.Argument]]
_T = TypeVar("_T")

_BOOT_SECONDS = 180
_KVM_BOOT_SECONDS = 30
_SYSTEMD_SLOWDOWN = 4


class Shell:
    """Runs programs and reaches files in one network namespace of a guest."""

    def __init__(self, guest: "Guest", netns: str = "") -> None:
        self.guest = guest
        self.netns = netns

    def spawn(self, command: Command, *, env: Optional[Mapping[str, str]] = None,
              cwd: Optional[Path] = None, user: Optional[int] = None, stdin: str = "none",
              sink: Optional[Sink] = None) -> Process:
        """Start a program, as root unless a user id is given.

        env adds to an environment that has only PATH. stdin is "none", "pipe" or "terminal".
        """
        argv = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
        cwd = cwd or self.guest.start_folder
        process = Process(self.guest.channel, argv, netns=self.netns, cwd=str(cwd), user=user,
                          env={"PATH": host.SYSTEM_PATH, **(env or {})}, stdin=stdin, sink=sink)
        self.guest.processes.append(process)
        return process

    def run(self, command: Command, *, timeout: float = 60, check: bool = True,
            input: Optional[bytes] = None, **options: Any) -> Process:
        """Run a program to its end. The options are those of spawn()."""
        process = self.spawn(command, stdin="none" if input is None else "pipe", **options)
        if input is not None:
            process.send(input)
            process.close_input()
        return process.wait(timeout, check)

    @contextmanager
    def running(self, command: Command, **options: Any) -> Iterator[Process]:
        """Start a program, and kill it at the end of the block if it is still there."""
        process = self.spawn(command, **options)
        try:
            yield process
        finally:
            if process.status is None:
                process.kill()
                process.wait(check=False)

    def read(self, path: Union[str, Path]) -> str:
        data: bytes = self.guest.channel.call("read", str(path), netns=self.netns)
        return data.decode(errors="replace")

    def write(self, path: Union[str, Path], data: object) -> None:
        content = data if isinstance(data, bytes) else str(data).encode()
        self.guest.channel.call("write", str(path), content, netns=self.netns)

    def listdir(self, path: Union[str, Path]) -> list[str]:
        return sorted(self.guest.channel.call("listdir", str(path), netns=self.netns))

    def override(self, path: str, value: object) -> None:
        """Change a file in /proc or /sys until the guest is next restored."""
        self.guest.undo.callback(self.write, path, self.read(path))
        self.write(path, value)

    def sysctl(self, name: str, value: object) -> None:
        self.override("/proc/sys/" + name.replace(".", "/"), value)


class Guest(Shell):
    """Boots when made, and is the shell of its initial namespace.

    The guest sees the host's files at their own paths, but its writes stay in its memory,
    and it may miss changes that the host makes later. The folder `shared` is different:
    both sides read and write it, at the same path.
    """

    start_folder = host.REPO  # of its programs

    def __init__(self, machine: qemu.Machine) -> None:
        super().__init__(self)
        self.kernel = machine.kernel
        if machine.root != Path("/"):
            self.start_folder = Path("/")
        self.processes: list[Process] = []
        self.undo = ExitStack()  # what restore() does
        self.installed: dict[str, str] = {}  # the module file of each driver brought in
        self._resources = ExitStack()
        self._folder = Path(tempfile.mkdtemp(prefix="zwarp-")).resolve()
        self._resources.callback(shutil.rmtree, self._folder, ignore_errors=True)
        self.shared = self._folder / "shared"
        self.shared.mkdir()
        try:
            self._boot(dataclasses.replace(machine, shares=[*machine.shares, self.shared]))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Guest":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def _boot(self, machine: qemu.Machine) -> None:
        initramfs.write(self._folder / "initramfs", machine)
        if qemu.kvm_looks_usable():
            try:
                return self._start(machine, kvm=True)
            except GuestDied:
                progress("KVM does not work here; emulating instead")
                self._stop()
        self._start(machine, kvm=False)

    def _start(self, machine: qemu.Machine, kvm: bool) -> None:
        self.kvm = kvm
        ours, theirs = socket.socketpair()
        self._resources.enter_context(ours)
        with theirs:
            self._qemu = qemu.start(machine, self._folder / "initramfs", self._folder / "console",
                                    theirs, kvm)
        self._resources.callback(self._stop)
        self.channel = Channel(ours, lambda: self._trouble() or self.console()[-4000:],
                               self.kernel.slowdown)
        seconds = _KVM_BOOT_SECONDS if kvm else _BOOT_SECONDS
        self.channel.wait_for_agent(seconds * (_SYSTEMD_SLOWDOWN if machine.systemd else 1))

    def _stop(self) -> None:
        self._qemu.kill()
        self._qemu.wait()

    def start_all_cpus(self) -> None:
        """Call this once the guest is set up.

        The kernel patches its own code most while it boots and first uses the network, and
        QEMU can get that wrong if another CPU is running: see kernel_log.is_patching_race().
        """
        for cpu in range(1, qemu.CPUS):
            self.write(f"/sys/devices/system/cpu/cpu{cpu}/online", 1)

    def until(self, what: str, probe: Callable[[], Optional[_T]], timeout: float = 60) -> _T:
        """Return a probe's first true result. A file that is not there yet counts as false."""
        deadline = time.monotonic() + timeout * self.kernel.slowdown
        while True:
            with suppress(FileNotFoundError):
                if found := probe():
                    return found
            if time.monotonic() > deadline:
                raise CommandFailed(f"no {what} in {timeout} s")
            time.sleep(0.05)

    def cpu_seconds(self) -> float:
        """Return the host's CPU time that it has used, which other load changes little."""
        fields = Path(f"/proc/{self._qemu.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def console(self) -> str:
        return (self._folder / "console").read_text(errors="replace")

    def emulator_failed(self) -> bool:
        return not self.kvm and kernel_log.is_patching_race(self.console())

    def _trouble(self) -> str:
        report = kernel_log.trouble(self.console())
        if self.emulator_failed():
            report += "\nThis is a known fault of QEMU's and not of the kernel's. Try again."
        return report

    def check_kernel(self) -> None:
        """Raise if the kernel has warned or crashed."""
        if report := self._trouble():
            raise HarnessError(f"the guest's kernel reported:\n{report}")

    def stop_processes(self) -> None:
        running = [process for process in self.processes if process.status is None]
        for process in running:
            process.kill()
        for process in running:
            process.wait(30, check=False)

    def restore(self) -> None:
        """End every program, and take back the temporary changes, newest first."""
        self.stop_processes()
        self.undo.close()
        self.processes.clear()
