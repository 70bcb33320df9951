# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The manual tells the truth: its first commands work, and what it names exists.

In the README and the quick start, each line of an `sh` block is a command. One whose comment
starts with "the server" is left running, and one with "the client" is run at the other end. A
`text` block has lines that the section's commands must print, in which "..." is any text.
"""

import re
import shlex
import subprocess
from typing import NamedTuple

import pytest

from harness import build, host
from harness.fetch import packages
from harness.guest import drivers, sandbox
from harness.guest.guest import Shell
from harness.host import NOBODY
from support import stock

README = host.REPO / "README.md"
MANUAL = host.REPO / "Documentation"
QUICK_START = MANUAL / "quickstart.md"
PAGES = [README, host.REPO / "CHANGELOG.md", *sorted(MANUAL.glob("*.md"))]
MAN_PAGES = sorted(MANUAL.glob("man/*"))

# The sections whose commands are run here, by the tests that name them.
NO_ROOT = (README, "With no module and no root")
CI_JOB = (README, "In a CI job")
REAL_HOST = (README, "On a real host")
NO_MODULE = (QUICK_START, "Without the module")
IN_A_GUEST = (QUICK_START, "On the module, in a guest")
TWO_HOSTS = (QUICK_START, "Between two hosts")

# The commands that the tests in other files run.
RUN_ELSEWHERE = {
    "scripts/demo": "test_demo.py",
    "scripts/demo --shell": "test_demo.py",
    "scripts/test": "test_clean_root.py",
    "make install": "test_install.py",
}

POWERLESS = "setpriv --inh-caps=-all --bounding-set=-all"
_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


class Command(NamedTuple):
    words: str
    comment: str


def sections(page):
    """Return the text under each heading."""
    found, heading, in_block = {}, "", False
    for line in page.read_text().splitlines(keepends=True):
        in_block ^= line.startswith("```")
        if not in_block and re.match("#+ ", line):
            heading = line.strip("# \n")
        found[heading] = found.get(heading, "") + line
    return found


def shown(section, language):
    page, heading = section
    return [line for kind, block in _BLOCK.findall(sections(page)[heading]) if kind == language
            for line in block.splitlines()]


def commands(section):
    """Return those of a section that no other file's tests run."""
    parts = [re.fullmatch(r"(.*?)(?: &)?(?: +# (.*))?", line) for line in shown(section, "sh")]
    return [Command(part[1], part[2] or "") for part in parts if part[1] not in RUN_ELSEWHERE]


def as_pattern(text):
    return ".*".join(map(re.escape, text.split("...")))


def listening(node):
    return {row[1] for row in node.tcp_sockets() if row[3] == "0A"}


def follow(section, pair, start):
    """Run a section's commands by start(node, words), check what they print, and return that."""
    processes = []
    for words, comment in commands(section):
        if words.startswith("make "):  # Nothing but this process may write to the checkout.
            build.make(*shlex.split(words)[1:])
            continue
        before = listening(pair.server)
        process = start(pair.client if comment.startswith("the client") else pair.server, words)
        processes.append(process)
        if comment.startswith("the server"):
            pair.server.guest.until("listener", lambda: process.status is not None
                                    or listening(pair.server) - before)
            assert process.status is None, process
        else:
            process.wait(120)

    output = "".join(process.wait(120).stdout for process in processes)
    lines = [" ".join(line.split()) for line in output.splitlines()]
    for expected in shown(section, "text"):
        assert any(re.fullmatch(as_pattern(expected), line) for line in lines), (expected, output)
    return output


@pytest.mark.parametrize("page", [README, QUICK_START], ids=lambda page: page.name)
def test_every_command_that_is_shown_is_run(page):
    assert {kind for kind, _ in _BLOCK.findall(page.read_text())} <= {"sh", "text"}
    for heading in sections(page):
        if (page, heading) not in (NO_ROOT, CI_JOB, REAL_HOST, NO_MODULE, IN_A_GUEST, TWO_HOSTS):
            assert commands((page, heading)) == [], heading


@pytest.mark.kernels()
@pytest.mark.user_level("loopback")
def test_commands_without_the_module(pair):
    box = pair.server.guest
    plain = Shell(box)  # The sandbox's own would put `zwarp run` in front.
    plain.run("mount -t tmpfs none /sys/module", cwd="/")  # in case the host has the module

    def start(node, words):
        return plain.spawn(f"exec {POWERLESS} sh -c {shlex.quote(words)}",
                           env={"ZWARP_COUNTERS": str(box.counters_folder)})

    assert re.search(r"hca_id:\s+zwarp0\s+transport:\s+InfiniBand", follow(NO_ROOT, pair, start))
    with stock.placing([pair.server], 2 << 20):
        follow(NO_MODULE, pair, start)


@pytest.mark.kernels()
@pytest.mark.user_level("loopback")
def test_ci_job(pair):
    box = pair.server.guest
    fetch, install, check = (words for words, _ in commands(CI_JOB))
    (box.shared / "zwarp").symlink_to(host.REPO)
    (box.shared / "Makefile").write_text(
        "check:\n\ttest -c /dev/infiniband/uverbs0 && ls /sys/class/infiniband && ibv_devices\n")

    assert set(fetch.partition(" -y ")[2].split()) <= packages.NATIVE.keys()
    with host.locked(host.BUILD):
        host.output(["env", f"HOME={box.shared}", "sh", "-c", install], cwd=box.shared)
    Shell(box).run("mount -t tmpfs none /sys/module", cwd="/")  # in case the host has the module
    job = Shell(box).run(f"exec {POWERLESS} {check}", cwd=box.shared, env={"HOME": str(box.shared)})
    assert job.stdout.count("zwarp0") == 2


@pytest.mark.networks("side_by_side")
def test_commands_in_a_guest(pair):
    """That network is the one that scripts/demo makes."""
    with stock.placing(pair, 2 << 20):
        follow(IN_A_GUEST, pair, Shell.spawn)


@pytest.mark.networks("two_guests")
@pytest.mark.long_in_guests
def test_commands_on_two_hosts(bare_pair, kernel, tmp_path):
    # depmod is slow in a guest, so modprobe gets its modules from a folder that is indexed here.
    build.stage(kernel, tmp_path)
    (tmp_path / "lib/modules" / kernel.release / "kernel").symlink_to(kernel.modules / "kernel")
    host.output(["depmod", "-b", tmp_path, kernel.release])

    for index, node in enumerate(bare_pair):
        node.run(["cp", "-r", "--remove-destination", tmp_path / "etc", tmp_path / "usr", "/"])
        node.guest.undo.callback(drivers.unload, node.guest, "zwarp")
        for words, _ in commands(REAL_HOST):
            node.run(words, env={"MODPROBE_OPTIONS": f"-d {tmp_path}"})
        node.device = "zwarp0"
        address = f"192.0.2.{index + 1}/24 dev {node.netdev}"
        node.ip(f"address add {address}")
        node.guest.undo.callback(node.ip, f"address delete {address}")

    with stock.placing([bare_pair.server], 100 << 16):
        follow(TWO_HOSTS, bare_pair, lambda node, words: node.spawn(words, user=NOBODY, cwd="/"))


@pytest.mark.parametrize("passed_in", [True, False], ids=["module", "user_level"])
def test_containers(pair, port, passed_in):
    """Each end has its own network, processes and /dev, and no capability."""
    devices = "cp -a /dev/infiniband /mnt/ &&" if passed_in else ""
    container = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c",
                 f'mount -t tmpfs dev /mnt && {devices} mount --bind /mnt /dev && '
                 f'exec {POWERLESS} "$@"', "sh",
                 sandbox.COMMAND, "run", "--", "build/examples/write_read"]
    place = [pair.server.ipv4, port]

    server, client = pair.converse([*container, "server", *place], [*container, "client", *place],
                                   port)

    assert (server.stdout + client.stdout).splitlines() == shown(NO_MODULE, "text")
    assert pair.client.counters()["tx_zerocopy_bytes"] == (1 << 20 if passed_in else 0)


def links(page):
    prose = _BLOCK.sub("", page.read_text())
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in sections(page)}


def test_links_resolve():
    def resolves(page, link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [(page.name, link) for page in PAGES for link in links(page)
            if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((.*?)\) \|", sections(README)["Manual"])

    assert {host.REPO / name for name in listed} == {*PAGES, *MAN_PAGES} - {README}


def render(page):
    done = subprocess.run(["man", "--warnings=w", "-E", "UTF-8", "-l", page], check=True, text=True,
                          env={"PATH": host.SYSTEM_PATH, "LC_ALL": "C.UTF-8", "MANWIDTH": "80"},
                          capture_output=True)
    assert done.stderr == ""
    return done.stdout


@pytest.mark.parametrize("page", MAN_PAGES, ids=lambda page: page.name)
def test_man_page_is_well_formed(page):
    text = render(page)

    assert text.startswith(f"{page.stem.upper()}({page.suffix[1:]})")
    assert f'"{page.stem} - ' in host.output(["lexgrog", page])
    assert [name for name in re.findall(r"[\w-]+\.md", text) if not (MANUAL / name).exists()] == []


def source(*folders):
    """Return their C and C++, with adjacent strings joined and their quotes unescaped."""
    text = "".join(path.read_text() for folder in folders
                   for path in sorted((host.REPO / folder).rglob("*"))
                   if path.suffix in (".c", ".cpp", ".h"))
    return re.sub(r'"\s*\n\s*"', "", text).replace('\\"', '"')


def test_parameters_are_described_with_their_defaults():
    module = source("kmod")
    defaults = dict(re.findall(r'MODULE_PARM_DESC\((\w+),\s*".*\(default: (.*)\)"', module))
    described = re.search(r"(?s)\nPARAMETERS\n(.*?)\n\S", render(MANUAL / "man/zwarp.7"))[1]

    assert dict(re.findall(r"(?m)^ +(\w+) \(default: (.*)\)$", described)) == {
        name: defaults.get(name, "none") for name in re.findall(r"module_param\w*\((\w+)", module)}


def test_settings_and_options_are_described():
    text = render(MANUAL / "man/zwarp.1")
    read = re.findall(r'"(ZWARP_\w+)"', source("lib", "provider", "userspace", "sockets", "tools"))
    build.make("user")
    usage = host.output([host.REPO / sandbox.COMMAND, "--help"]).partition("\n\n")[0]

    assert set(re.findall(r"ZWARP_\w+", text)) == set(read)
    assert [word for word in re.findall(r"zwarp \w+|--\w+", usage) if word not in text] == []


def test_the_extension_is_described():
    def declarations(text):
        return {"".join(each.split()) for each in re.findall(r"int zwarp_\w+\([^)]*\);", text)}

    header = (host.REPO / "sockets/include/zwarp/sockets.h").read_text()
    text = render(MANUAL / "man/zwarp-sockets.3")

    assert declarations(text) == declarations(header) != set()
    assert set(re.findall(r"ZWARP_\w+", header)) - {"ZWARP_SOCKETS_H"} == set(
        re.findall(r"ZWARP_\w+", text))


def test_quoted_messages_are_in_the_source():
    ours = source("core", "kmod", "lib", "provider", "userspace", "sockets", "tools")
    # Other programs' messages come first.
    tables = (MANUAL / "troubleshooting.md").read_text().partition("\n## From the module")[2]
    messages = [message for cell in re.findall(r"(?m)^\| (`.*?) \|", tables)
                for message in re.findall("`(.*?)`", cell)]

    assert messages
    assert [message for message in messages
            if not re.search(as_pattern(message.strip(". ")), ours)] == []
