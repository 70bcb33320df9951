# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The user-level engine's CRC32c on arm64: its unit test, cross-compiled, under qemu-user."""

import json
import re

import pytest

from harness import host
from harness.fetch import packages

# The compiler and the emulator take 300 MB.
pytestmark = pytest.mark.long

GTEST = "/usr/src/googletest/googletest"
HWCAP_PMULL, HWCAP_CRC32 = 1 << 4, 1 << 7
# Every processor that QEMU has comes with both, so this hides them.
HIDING = """
#include <cstdlib>
extern "C" unsigned long __real_getauxval(unsigned long);
extern "C" unsigned long __wrap_getauxval(unsigned long type)
{
    return __real_getauxval(type) & ~strtoul(getenv("HIDDEN"), nullptr, 0);
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    packages.require(packages.ARM64)
    folder = tmp_path_factory.mktemp("arm64")
    objects = [folder / "userspace" / name for name in ("userspace/base/crc.o", "core/crc32c.o")]
    (folder / "hiding.cpp").write_text(HIDING)
    host.output(["make", "-s", f"BUILD={folder}", "CC=aarch64-linux-gnu-gcc",
                 "CXX=aarch64-linux-gnu-g++", *objects], cwd=host.REPO)
    host.output(["aarch64-linux-gnu-g++", "-std=c++20", "-I.", "-Ilib/platform", f"-I{GTEST}",
                 f"-I{GTEST}/include", "-o", folder / "crc_test", "tests/userspace/crc_test.cpp",
                 f"{GTEST}/src/gtest-all.cc", f"{GTEST}/src/gtest_main.cc", folder / "hiding.cpp",
                 *objects, "-Wl,--wrap=getauxval"], cwd=host.REPO)
    return folder / "crc_test"


@pytest.mark.parametrize("hidden, routines, instructions", [
    (0, 4, {"crc32cb", "crc32cx", "pmull"}), (HWCAP_PMULL, 3, {"crc32cb", "crc32cx"}),
    (HWCAP_CRC32, 1, set())], ids=["all", "no_pmull", "no_crc32"])
def test_every_routine_agrees_with_the_table(program, tmp_path, hidden, routines, instructions):
    """QEMU logs each instruction when it is first reached."""
    log, report = tmp_path / "log", tmp_path / "report.json"
    host.output(["qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu",
                 "-E", f"HIDDEN={hidden}", "-d", "in_asm", "-D", log, program,
                 f"--gtest_output=json:{report}"])

    assert json.loads(report.read_text())["testsuites"][0]["testsuite"][0]["routines"] == str(
        routines)
    assert set(re.findall(r"\b(crc32c[bx]|pmull)\b", log.read_text())) == instructions
