# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The zwarp command, on this machine. Nothing here opens a connection."""

import os
import re
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from harness import build, host

ZWARP = host.BUILD / "bin/zwarp"
USER = ["run", "--engine", "user"]
OWN_FAILURE = 125


@pytest.fixture(autouse=True, scope="module")
def built():
    build.make("user")


def zwarp(*words, command=ZWARP, input="", **env):
    return subprocess.run([command, *words], env={"PATH": host.SYSTEM_PATH, **env}, input=input,
                          capture_output=True, text=True, timeout=60)


def expect_refusal(done, words, status=OWN_FAILURE):
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr.startswith("zwarp: ") and done.stderr.count("\n") == 1
    assert words in done.stderr


def compile_c(folder, *flags, text="int main(void) { return 0; }"):
    (folder / "program.c").write_text(text)
    host.output(["gcc", "-o", "program", "program.c", *flags], cwd=folder)
    return folder / "program"


def test_help_and_version():
    for words in (["--help"], ["run", "--help"], ["doctor", "-h"], ["counters", "-h"]):
        done = zwarp(*words)
        assert (done.returncode, done.stdout[:16], done.stderr) == (0, "usage: zwarp run", "")
    assert zwarp("--version").stdout.split()[0] == "zwarp"


@pytest.mark.parametrize("words, complaint", [
    ([], "a command is needed"),
    (["walk"], "no command walk"),
    (["run"], "needs a program"),
    (["run", "--"], "needs a program"),
    (["run", "--engine"], "user or kernel"),
    (["run", "--engine=both", "true"], "not both"),
    (["run", "--fast", "true"], "no option --fast"),
    (["doctor", "--fix"], "no option --fix"),
    (["doctor", "one", "two"], "one host"),
    (["doctor", " "], "not empty"),
    (["doctor", "--port", "5"], "needs a host"),
    (["doctor", "--port=65536", "::1"], "from 1 to 65535, not 65536"),
    (["doctor", "::1", "--port"], "from 1 to 65535"),
    (["doctor", "--timeout", "-1", "::1"], "from 1 to 60, not -1"),
    (["doctor", "--timeout=5"], "path to a host"),
    (["doctor", "--once"], "needs --listen"),
    ([*USER, ZWARP, "doctor", "--engine", "kernel"], "inside zwarp run"),
    (["counters"], "needs one folder"),
    (["counters", "/no/such\nfolder"], "No such file"),
])
def test_misuse(words, complaint):
    expect_refusal(zwarp(*words), complaint)


def test_arguments_input_and_status_pass_through():
    words = ["--help", "--", "", "two words", "$(false) * `x` ;", "--engine"]
    done = zwarp("run", "--engine=USER", "--", "sh", "-c", 'printf "%s\\n" "$@"; cat; exit 42',
                 "sh", *words, input="input")
    assert (done.returncode, done.stdout.split("\n"), done.stderr) == (42, [*words, "input"], "")


def test_signals_reach_the_program_itself():
    with subprocess.Popen([ZWARP, *USER, "sh", "-c", "echo $$; exec sleep 60"],
                          stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(signal.SIGUSR1)
        assert process.wait(60) == -signal.SIGUSR1


def test_program_that_cannot_be_run(tmp_path):
    (tmp_path / "text").write_text("")
    expect_refusal(zwarp(*USER, "no-such-program"), "cannot run no-such-program", 127)
    expect_refusal(zwarp(*USER, tmp_path / "text"), "Permission denied", 126)


@pytest.mark.parametrize("flag", ["-static", "-static-pie"])
def test_static_program(tmp_path, flag):
    program = compile_c(tmp_path, flag)
    script = tmp_path / "script"
    script.write_text(f"#! {program} -x\n")
    script.chmod(0o755)
    for name in (program, script, "program"):
        expect_refusal(zwarp(*USER, name, PATH=str(tmp_path)), f"{program} is statically linked")


def test_setuid_program(tmp_path):
    program = shutil.which("su", path=host.SYSTEM_PATH)
    if os.geteuid() == 0:
        program = compile_c(tmp_path)
        os.chown(program, host.NOBODY, host.NOBODY)
        program.chmod(0o4755)
    words = [*USER, program, "--version"]
    assert zwarp("--no-new-privs", ZWARP, *words, command="setpriv").returncode == 0

    # In many containers the bit has no effect either.
    if ("NoNewPrivs:\t1" in Path("/proc/self/status").read_text()
            or os.statvfs(program).f_flag & os.ST_NOSUID):
        assert zwarp(*words).returncode == 0
    else:
        expect_refusal(zwarp(*words), "is setuid")


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_program_built_with_a_sanitizer(tmp_path, sanitizer):
    program = compile_c(tmp_path, f"-fsanitize={sanitizer}", "-libverbs", text="""
        #include <infiniband/verbs.h>
        #include <stdio.h>
        int main(void) {
            struct ibv_device **list = ibv_get_device_list(NULL);
            puts(list[0]->name);
            ibv_free_device_list(list);
        }""")
    done = zwarp(*USER, "setarch", "--addr-no-randomize", program, ZWARP_NETDEV="lo")
    assert (done.returncode, done.stdout, done.stderr) == (0, "zwarp0\n", "")


def test_the_users_own_libraries_stay():
    shown = ["sh", "-c", 'echo "$LD_PRELOAD $LD_LIBRARY_PATH"']
    folder = host.BUILD / "lib/zwarp"
    theirs = {"LD_PRELOAD": "libm.so.6", "LD_LIBRARY_PATH": "/a::/b"}
    for outer in ([], [*USER, ZWARP]):
        assert zwarp(*outer, *USER, *shown, **theirs).stdout == \
            f"{folder}/libzwarp-user.so:{folder}/libzwarp-rdmacm.so:libm.so.6 {folder}:/a::/b\n"


@pytest.mark.parametrize("name, value", [
    ("ZWARP_CRC", " Off\r\n"), ("ZWARP_MARKERS", "YES"), ("ZWARP_STRICT", ""),
    ("ZWARP_PORTS", " 5000 - 5010\r"), ("ZWARP_PEER_TIMEOUT", "0 "), ("ZWARP_NETDEV", "lo,\r")])
def test_settings_as_people_type_them(name, value):
    done = zwarp(*USER, "ibv_devices", **{"ZWARP_NETDEV": "lo", name: value})
    assert (done.returncode, done.stderr) == (0, "")
    assert "zwarp0" in done.stdout


def defaults_in_the_manual():
    """Return them by variable. Those named after the module's parameters have their defaults."""
    pages = "".join(page.read_text() for page in
                    (host.REPO / f"Documentation/man/zwarp.{section}" for section in (7, 1)))
    found = re.findall(r'(?m)^\.BR (\w+) " \(default: (.*)\)"$', pages.replace("\\-", "-"))
    return {**{f"ZWARP_{name.upper()}": value for name, value in found if name.islower()},
            **{name: value for name, value in found if name.isupper() and "SOCKETS" not in name}}


@pytest.mark.parametrize("spell", [str, lambda word: f" {word.upper()}\t\r\n", str.title],
                         ids=["as_printed", "upper", "title"])
def test_defaults_can_be_typed(tmp_path, monkeypatch, spell):
    typed = {name: spell(value) for name, value in defaults_in_the_manual().items()}
    folder = tmp_path / typed["ZWARP_COUNTERS"].strip()
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    listing = [*USER, "ibv_devinfo", "-l"]
    done = zwarp(*listing, **typed)

    assert {"ZWARP_NETDEV", "ZWARP_PORTS", "ZWARP_TRANSPORT"} < set(typed)
    assert (done.returncode, done.stdout, done.stderr) == (0, zwarp(*listing).stdout, "")
    assert zwarp(*USER, "ibv_devinfo", **{**typed, "ZWARP_NETDEV": "lo"}).returncode == 0
    assert list(tmp_path.rglob("*")) == [folder]
    assert zwarp(*USER, "ibv_devinfo", ZWARP_NETDEV="lo", ZWARP_COUNTERS=f"./{folder.name}").stdout
    assert os.listdir(folder) == ["zwarp0.counters"]


@pytest.mark.parametrize("name, value", [
    ("ZWARP_CRC", "2"), ("ZWARP_RFC7306", "may\nbe"), ("ZWARP_PORTS", "5000"),
    ("ZWARP_PORTS", "9-8"), ("ZWARP_PORTS", "1-65536"), ("ZWARP_PEER_TIMEOUT", "-1"),
    ("ZWARP_PEER_TIMEOUT", "30s"), ("ZWARP_NETDEV", "lo,nothing0"),
    ("ZWARP_COUNTERS", "/dev/null")])
def test_bad_settings_are_named(name, value):
    expect_refusal(zwarp(*USER, "true", **{name: value}), name)
    inside = zwarp(*USER, "env", f"{name}={value}", "ibv_devinfo", ZWARP_NETDEV="lo")
    assert inside.returncode != 0 and name in inside.stderr


def test_counters_of_an_earlier_release_are_kept(tmp_path):
    """Its files end after the eleventh counter."""
    (tmp_path / "zwarp0.counters").write_bytes(struct.pack("11Q", *range(1, 12)))
    before = zwarp("counters", tmp_path).stdout
    assert before.startswith("link zwarp0/1 tx_zerocopy_bytes 1 tx_copied_bytes 2 ")
    assert before.endswith(" peer_timeouts 11 rx_changed_frames 0 page_faults 0\n")
    assert zwarp(*USER, "ibv_devinfo", ZWARP_NETDEV="lo", ZWARP_COUNTERS=tmp_path).returncode == 0
    assert zwarp("counters", tmp_path).stdout == before


def test_installed_anywhere(tmp_path):
    build.make("install-user", f"DESTDIR={tmp_path}", "PREFIX=/opt/zw")
    moved = (tmp_path / "opt/zw").rename(tmp_path / "another place")
    link = tmp_path / "link"
    link.symlink_to(moved / "bin/zwarp")

    done = zwarp(*USER, "sh", "-c", "ibv_devices; cat /proc/self/maps", command=link,
                 ZWARP_NETDEV="lo")
    assert (done.returncode, done.stderr) == (0, "")
    assert "zwarp0" in done.stdout and f"{moved}/lib/zwarp/libzwarp-user.so" in done.stdout

    shutil.rmtree(moved / "lib")
    expect_refusal(zwarp(*USER, "true", command=link), "cannot read the user-level engine")
