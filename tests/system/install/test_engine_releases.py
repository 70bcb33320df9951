# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One build of the user-level engine, under the programs and libraries of each rdma-core."""

import re
import sys
from pathlib import Path

import pytest

from harness import build, host
from harness.fetch import conda
from support import stock

pytestmark = [pytest.mark.kernels(), pytest.mark.user_level("loopback")]

# conda-forge has no 58 or 62.
each_release = pytest.mark.parametrize("release", [
    pytest.param(release, marks=pytest.mark.matrix) for release in (57, 59, 60, 61, 63, 64, 65)])
LIBRARIES = ("libibverbs.so.1", "librdmacm.so.1")
REAL_LIBRARY = re.compile(r"/lib(?:ibverbs|rdmacm)\.so.*")

# Opens the files that it is given, and looks up in the first each NAME@VERSION of its input.
LOOKS_UP = """
import ctypes, os, sys
find = ctypes.CDLL(None).dlvsym
find.restype = ctypes.c_void_p
first, *_ = [ctypes.c_void_p(ctypes.CDLL(path, os.RTLD_NOW)._handle) for path in sys.argv[1:]]
for symbol in sys.stdin.buffer.read().split():
    print("found" if find(first, *symbol.split(b"@")) else "missing", symbol.decode())
print(open("/proc/self/maps").read())
"""

# It links librdmacm through an RPATH, which the loader tries before LD_LIBRARY_PATH.
PLUGIN = """
#include <rdma/rdma_cma.h>
const char *device(void) { return (*rdma_get_devices(0))->device->name; }
"""
OPENER = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **names)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int i = 1; i < count; i++) {
        void *library = dlopen(names[i], RTLD_NOW);
        const char *(*device)(void) = library ? dlsym(library, "device") : 0;
        puts(!library ? dlerror() : device ? device() : "opened");
    }
    for (int next; (next = getc(maps)) != EOF;)
        putchar(next);
    return fclose(maps);
}
"""


def own_libraries():
    return Path(host.output(["gcc", f"-print-file-name={LIBRARIES[0]}"]).strip()).resolve().parent


def compile_c(source, target, *flags, compiler="gcc"):
    target.with_suffix(".c").write_text(source)
    host.output([compiler, "-o", target, target.with_suffix(".c"), *flags])
    return target


def check_symbols(guest, folder):
    """Each library is opened by its path, and then all that need it, with every symbol bound."""
    vendors = sorted(folder.glob("libibverbs/*-rdmav*.so"))
    assert len(vendors) > 10
    for name in LIBRARIES:
        listing = host.output(["nm", "-D", "--defined-only", folder / name])
        symbols = [f"{symbol}@{version}"
                   for symbol, version in re.findall(r" [^A] (\w+)@@?(\S+)", listing)]
        said = guest.run(["env", sys.executable, "-I", "-c", LOOKS_UP, folder / name, *vendors],
                         input=" ".join(symbols).encode())

        assert len(symbols) > 50 and said.stderr == ""
        assert re.findall(r"^(?:found|missing) .*", said.stdout, re.M) == [
            f"found {symbol}" for symbol in symbols]
        assert "/libmlx5.so" in said.stdout and not REAL_LIBRARY.findall(said.stdout)


def test_symbols_of_this_system(guest):
    check_symbols(guest, own_libraries())


def test_vendors_libraries_of_this_system(guest):
    assert guest.run(["build/tests/userspace/release_program"]).output == "44 done\n"


def test_id_that_goes_under_a_polling_thread(guest):
    """rping has done so since 59."""
    said = guest.run(["build/tests/userspace/checked_program", "slow-reader"])
    assert said.output == "slow-reader done\n"


def test_other_libraries_are_found_as_before(guest):
    """By the caller's RUNPATH and $ORIGIN, which a hook between it and the C library would lose."""
    (guest.shared / "plugins").mkdir()
    compile_c(PLUGIN, guest.shared / "plugins/plugin.so", "-shared", "-fPIC", "-lrdmacm",
              f"-Wl,--disable-new-dtags,-rpath,{own_libraries()}")
    opener = compile_c(OPENER, guest.shared / "opener",
                       "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins")

    for name in ("plugin.so", "$ORIGIN/plugins/plugin.so"):
        said = guest.run([opener, name, "libibverbs.so.x"]).stdout
        assert re.match(r"zwarp0\nlibibverbs.so.x: cannot open", said)
        assert not REAL_LIBRARY.findall(said)


def test_indirect_dependency_that_is_not_preloaded(guest):
    """The C library then comes before the engine, whose own calls still meet its hooks."""
    compile_c(PLUGIN, guest.shared / "libplugin.so", "-shared", "-fPIC", "-lrdmacm")
    program = compile_c("int puts(const char *); const char *device(void);"
                        "int main(void) { return puts(device()) < 0; }",
                        guest.shared / "program", guest.shared / "libplugin.so")

    assert guest.run(["env", "-u", "LD_PRELOAD", program]).output == "zwarp0\n"


@pytest.mark.matrix
def test_hooks_find_present_versions_in_an_older_c_library(guest):
    """The engine as built here needs this system's, so a small program stands in for it."""
    libraries = conda.glibc("2.34")
    program = compile_c("""#include <stdio.h>
        #include <stdlib.h>
        #include "userspace/base/hook.h"
        int main() { return puts(NEXT(realpath)("/proc/.", nullptr) ?: "none") < 0; }""",
                        guest.shared / "program", "-std=c++20", f"-I{host.REPO}",
                        "-Wl,--as-needed", "-O2", compiler="g++")

    assert guest.run(["env", "-u", "LD_PRELOAD", libraries / "ld-linux-x86-64.so.2",
                      "--library-path", libraries, program]).output == "/proc\n"


@pytest.mark.long
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_opening_under_a_sanitizer(guest, compiler, sanitizer):
    """Those hook dlopen() too: gcc's behind the engine, and clang's ahead of it."""
    opener = compile_c(OPENER, guest.shared / "opener", f"-fsanitize={sanitizer}",
                       compiler=compiler)
    said = guest.run(["setarch", "--addr-no-randomize", opener, "libm.so.6",
                      *((own_libraries() / name).resolve() for name in LIBRARIES)])

    assert said.stdout.startswith(3 * "opened\n") and said.stderr == ""
    assert not REAL_LIBRARY.findall(said.stdout)


@each_release
def test_symbols(guest, release):
    check_symbols(guest, conda.rdma_core(release) / "lib")


@each_release
def test_own_programs(pair, port, release):
    programs = conda.rdma_core(release) / "bin"
    pair.server.guest.settings["PATH"] = f"{programs}:{host.SYSTEM_PATH}"

    assert pair.server.run("command -v rping").stdout == f"{programs}/rping\n"
    assert not REAL_LIBRARY.findall(pair.server.run(["ldd", programs / "rping"]).stdout)
    listing = pair.server.run(["ibv_devinfo", "-v"])
    assert "PORT_ACTIVE" in listing.stdout and listing.stderr == ""
    with stock.placing([pair.server], 20 * 4096):
        stock.pingpong(pair, port, "rc", 4096)
    stock.rping(pair, port + 1, pair.server.ipv4, count=5)


def check_calls(guest, release, **env):
    prefix, program = conda.rdma_core(release), guest.shared / "program"
    host.output(["g++", "-std=c++20", f"-DRELEASE={release}", f"-I{prefix}/include", "-o", program,
                 host.REPO / "tests/userspace/release_program.cpp",
                 *(prefix / f"lib/lib{name}.so" for name in "mlx5 efa hns rdmacm ibverbs".split()),
                 f"-Wl,-z,now,--disable-new-dtags,-rpath,{prefix}/lib"])
    assert guest.run(["env", *map("=".join, env.items()), program]).stdout == f"{release} done\n"


@each_release
def test_newer_calls(guest, release):
    check_calls(guest, release)


@pytest.mark.matrix
def test_engine_built_with_the_newest_headers(guest):
    folder = guest.shared / "build"
    build.make("engine", f"BUILD={folder}", f"CXXFLAGS=-O0 -isystem {conda.rdma_core(65)}/include")
    engine = f"{folder}/lib/zwarp/libzwarp-user.so:{folder}/lib/zwarp/libzwarp-rdmacm.so"

    check_calls(guest, 65, LD_PRELOAD=engine)
    assert guest.run(["env", f"LD_PRELOAD={engine}",
                      "build/tests/userspace/release_program"]).output == "44 done\n"
