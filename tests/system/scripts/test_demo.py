# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/demo, as a user runs it."""

import os
import re
import select
import subprocess

import pytest

from harness import host
from harness.cli import HarnessError
from harness.fetch import kernels, packages

DEMO = host.REPO / "scripts/demo"
SECONDS = 300


def demo(*arguments, **options):
    return subprocess.run([DEMO, *arguments], capture_output=True, timeout=SECONDS,
                          **{"input": b"", **options})


@pytest.mark.kernels(kernels.DEFAULT)
@pytest.mark.parametrize("options, transport", [
    ([], "iWARP"), pytest.param(["--roce"], "InfiniBand", marks=pytest.mark.long)],
    ids=["iwarp", "roce"])
def test_shows_devices_bandwidth_and_latency(kernel, options, transport):
    done = demo(*options)
    shown = done.stdout.decode()

    assert done.returncode == 0, done.stderr.decode()
    assert f"Booting Linux {kernels.get(kernel.series).release}" in done.stderr.decode()
    assert re.findall(r"hca_id:\s+(\w+)\s+transport:\s+(\w+)", shown) == [
        ("zwarp0", transport), ("zwarp1", transport), ("zwarp0", "InfiniBand")]
    assert float(re.search(r"BW average.*\n *1048576 +\d+ +\S+ +(\S+)", shown)[1]) > 0
    assert float(re.search(r"t_typical.*\n *8 +\d+ +\S+ +\S+ +(\S+)", shown)[1]) > 0


def test_shows_the_user_level_engine_natively():
    done = demo("--native")
    shown = done.stdout.decode()

    assert done.returncode == 0 and b"Booting" not in done.stderr, done.stderr.decode()
    assert re.search(r"(?m)^\$ build/bin/zwarp run -- ib_write_bw .* 127\.0\.0\.1$", shown)
    assert float(re.search(r"BW average.*\n *1048576 +\d+ +\S+ +(\S+)", shown)[1]) > 0


@pytest.mark.every_kernel
@pytest.mark.kernels("6.1")
@pytest.mark.long_in_guests
def test_command_gets_its_arguments_streams_and_files(kernel, tmp_path):
    here, kept = tmp_path / "a folder", tmp_path / "kept, too"
    here.mkdir()
    kept.mkdir()
    (here / "mine").write_text("my file\n")
    words = ["two  words", "", "$HOME; `id`", "'\"\\", "line\nbreak", "--", "--shell", "é"]
    data = bytes(range(256)) * 1000
    script = ('uname -r; cat mine; ls /sys/class/infiniband; printf "[%s]" "$@"; cat; '
              'echo lost > mine; echo kept > "$0/result"; echo complaint >&2; exit 42')

    done = demo("--kernel", "6.1", "--share", kept, "--", "sh", "-c", script, kept, *words,
                cwd=here, input=data)

    assert done.returncode == 42, done.stderr.decode()
    assert done.stdout == (f"{kernel.release}\nmy file\nzwarp0\nzwarp1\n"
                           + "".join(f"[{word}]" for word in words)).encode() + data
    assert done.stderr.endswith(b"complaint\n")
    assert (here / "mine").read_text() == "my file\n"
    assert (kept / "result").read_text() == "kept\n"


@pytest.mark.long
@pytest.mark.kernels(kernels.DEFAULT)
@pytest.mark.parametrize("options", [[], ["--roce"]], ids=["iwarp", "roce"])
def test_shell_runs_what_its_banner_suggests(kernel, options):
    keyboard, terminal = os.openpty()
    shell = subprocess.Popen([DEMO, *options, "--shell"],
                             stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)

    def until_prompt(keys=""):
        os.write(keyboard, keys.encode())
        screen = b""
        while not re.search(rb"\n.*zwarp-guest:.*# $", screen):
            assert select.select([keyboard], [], [], SECONDS)[0], screen
            screen += os.read(keyboard, 4096)
        return screen.decode()

    try:
        suggestion = re.search(r"(ib_write_bw .*)\r", until_prompt())[1]
        assert re.search(r"BW average.*\n *65536 ", until_prompt(f"{suggestion}; wait\n"))
        # The interrupt key must reach the guest, and not end the demo.
        assert "^C" in until_prompt("\x03")
        os.write(keyboard, b"exit 7\n")
        assert shell.wait(60) == 7
    finally:
        shell.terminate()
        shell.wait()
        os.close(keyboard)


@pytest.mark.parametrize("arguments, message", [
    (["--"], "a command must follow --"),
    (["--shell", "--", "true"], "either --shell or a command"),
    (["--roce", "--driver", "rxe"], "not allowed with argument --roce"),
    (["--roce", "--native"], "are for a guest"),
    (["ls"], "unrecognized arguments: ls"),
    (["--share", "/no/such/folder"], "is not a folder"),
    (["--kernel", "5.4"], "no kernel 5.4: choose 6.1 or 6.12"),
])
def test_bad_usage_is_explained(arguments, message):
    done = demo(*arguments)

    assert done.returncode != 0
    assert message in done.stderr.decode()
    assert b"Traceback" not in done.stderr


def test_another_distribution_is_told_what_is_missing(monkeypatch):
    monkeypatch.setattr(packages, "on_debian_12", lambda: False)

    with pytest.raises(HarnessError) as raised:
        packages.require({"dash": "sh", "some-tool": "no-such-tool", "some-dev": "/no/such.h"})
    assert str(raised.value).splitlines()[1:] == [
        "  no-such-tool (Debian's some-tool)", "  /no/such.h (Debian's some-dev)"]
    with pytest.raises(HarnessError, match="Linux 2.4 and its headers"):
        kernels.get("2.4")
