# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fixtures for tests that run in guests.

Most tests need only `pair`:

    def test_something(pair, port):
        server, client = pair
        drivers.set_parameters(server.guest, crc=0)      # from harness.guest
        client.netem("loss 1% delay 2ms")
        server.sysctl("net.ipv4.tcp_rmem", "4096 4096 4096")
        listener = server.spawn(["rping", "-s", "-C", 1, "-v", "-p", port])
        server.wait_for_listener(port, listener)
        client.run(["rping", "-c", "-C", 1, "-a", server.ipv4, "-p", port], timeout=30)
        assert "ping data" in listener.wait().stdout
        assert server.counters()["crc_errors"] == 0

A node (harness/guest/network.py) has ipv4, ipv6, netdev, device and guest; netem(), set_mtu(),
ip(), counters(), link_bytes() and wait_for_listener(). Like its guest, it is also a Shell
(harness/guest/guest.py): run(), spawn(), read(), write(), sysctl(). pair.converse() runs a server
and a client. A Process (harness/guest/process.py) has status, stdout, stderr, wait(), expect(),
send() and kill(). Programs start in the top folder of the checkout, after `make
test-programs`, so "build/..." names them. guest.shared is a folder that both sides can write.

drivers.attach(node, "siw") swaps a node's device for siw's; drivers.unload(guest, "zwarp") is
rmmod. guest.undo.callback(...) takes back any other change when the test ends. While it has
devices in two namespaces, siw can listen only on a given address.

Each test is generated for every kernel, unless marked `kernels("6.12")`, and for the network
"namespaces", unless marked `networks("namespaces", "side_by_side", "two_guests")` or a part of
that. "untouched" is side_by_side in a guest of the test's own, with no RDMA module loaded. The
marks in pytest.ini say which of these instances a run takes. A test with the fixture `soak` has a
short and a full form.

A `pair` has iWARP links. A test marked `roce` also runs on RoCE links, and with `only=True` on no
others. That instance is long, unless `quick=True`. `link_type` names the kind, and so does a node's
`driver`.

In a guest, the `pair` of a test marked `delayed` has a wire that takes 2 ms each way.

A test marked `user_level("loopback", ...)` also runs on the user-level engine, outside any guest,
in each of the named networks (sandbox.py); `sanitized=verbs.SANITIZED` adds ASan and TSan.
Its `kernel` is then a sandbox.Engine. Add `kernels()` for a test of that engine alone.

Guests serve many tests. After each, its programs are killed, its devices deleted and its changes
undone. The module stays loaded from one `pair` to the next within a file. A kernel warning, a hang
or a leak is an error; a leak that shows only at rmmod is that of the last test before it.
"""

import functools
import itertools
import warnings

import pytest
from _pytest.runner import runtestprotocol

from harness import build
from harness.fetch import debug_kernel, kernels
from harness.guest import drivers, sandbox

pytest.register_assert_rewrite("support")

from support.lab import Lab  # noqa: E402

_LAB = pytest.StashKey[Lab]()
_KEEP_MODULE = pytest.StashKey[bool]()
_PORTS = itertools.count(20000, 10)


@pytest.fixture
def kernel(request):
    """The kernel that this instance of the test is for: a kernels.Kernel."""
    if request.param in sandbox.ENGINES:
        return sandbox.ENGINES[request.param]
    return prepared(debug_kernel.DEBUG if request.config.getoption("debug_kernel")
                    else request.param)


@functools.cache
def prepared(name):
    """Return a kernel for which zwarp is built. A guest may miss what is built after its boot."""
    kernel = kernels.get(name) if name in kernels.ALL else debug_kernel.get(name)
    drivers.prepare("zwarp", kernel)
    return kernel


@pytest.fixture
def soak(request):
    """Whether to run at full length. --soak runs only the tests that ask this."""
    return request.config.getoption("soak")


@pytest.fixture
def bare_pair(request, lab, kernel, network_name, test_programs):
    """Two nodes, (server, client), with rdma_ucm loaded but no driver or device."""
    if isinstance(kernel, sandbox.Engine):
        with sandbox.Sandbox(kernel) as box:
            yield sandbox.connect(box, network_name)
            box.stop_processes()
            box.check_kernel()
        return
    yield lab.borrow(kernel, network_name)
    lab.give_back(request.node.stash[_KEEP_MODULE])


@pytest.fixture
def link_type(request):
    """What this instance of the test gives to drivers.attach()."""
    return request.config.getoption("driver")


@pytest.fixture
def pair(request, lab, bare_pair, link_type):
    """Two nodes with the new devices zwarp0 and zwarp1."""
    if bare_pair.native:
        return bare_pair
    lab.load_module()
    for node in bare_pair:
        drivers.attach(node, link_type)
        if request.node.get_closest_marker("delayed"):
            node.delay_packets()
    return bare_pair


@pytest.fixture
def guest(bare_pair):
    """The server's guest, as the Shell of its initial namespace."""
    return bare_pair.server.guest


@pytest.fixture
def port():
    """The first of ten ports that no other test uses."""
    return next(_PORTS)


@pytest.fixture(scope="session")
def lab(request):
    yield request.config.stash[_LAB]
    request.config.stash[_LAB].retire()


@pytest.fixture(scope="session")
def test_programs():
    build.make("user", "test-programs")


def pytest_addoption(parser):
    parser.addoption("--kernel", choices=[*kernels.ALL, debug_kernel.LEAN], action="append",
                     help="test on this kernel only")
    parser.addoption("--part", action="append", help="run only this part of scripts/test")
    parser.addoption("--long", action="store_true", help="include the tests marked long")
    parser.addoption("--matrix", action="store_true", help="include the tests marked matrix")
    parser.addoption("--soak", action="store_true", help="run the endurance tests in full")
    parser.addoption("--debug-kernel", action="store_true", help="boot the debug kernel")
    parser.addoption("--driver", choices=drivers.NAMES, default="zwarp",
                     help="give `pair` another driver, to check a test itself")


def pytest_configure(config):
    config.stash[_LAB] = Lab(kmemleak=config.getoption("debug_kernel"))
    config.add_cleanup(config.stash[_LAB].close)


def pytest_generate_tests(metafunc):
    def marked(name, default):
        mark = metafunc.definition.get_closest_marker(name)
        return mark.args if mark else default

    def joined(*choices):
        parts = [each if hasattr(each, "marks") else pytest.param(each) for each in choices]
        return pytest.param(*(part.values[0] for part in parts),
                            marks=[mark for part in parts for mark in part.marks])

    if roce := metafunc.definition.get_closest_marker("roce"):
        only, quick = roce.kwargs.get("only"), roce.kwargs.get("quick")
        metafunc.parametrize("link_type", [
            *([] if only else [pytest.param("zwarp", id="iwarp")]),
            pytest.param("zwarp_roce", id="roce", marks=[] if quick else pytest.mark.long)])
    names = list(marked("kernels", kernels.ALL))
    if debug_kernel.SERIES in names:
        names.append(debug_kernel.LEAN)
    if native := metafunc.definition.get_closest_marker("user_level"):
        in_guests = itertools.product(names, marked("networks", ["namespaces"]))
        engines = ["native", *native.kwargs.get("sanitized", [])]
        metafunc.parametrize("kernel, network_name", [
            joined(*each) for each in (*in_guests, *itertools.product(engines, native.args))],
            indirect=["kernel"])
        return
    if "kernel" in metafunc.fixturenames:
        metafunc.parametrize("kernel", names, indirect=True)
    if "network_name" in metafunc.fixturenames:
        metafunc.parametrize("network_name", marked("networks", ["namespaces"]))


def needs(item):
    """Return the names of its kernel and its network."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("kernel", ""), parameters.get("network_name", "")


def part_of(item):
    kernel, _ = needs(item)
    if kernel in ("", *sandbox.ENGINES):
        return "native"
    alone = "two_guests" in item.callspec.id or item.get_closest_marker("alone")
    return "alone" if alone else kernel


def is_wanted(item):
    option, marked = item.config.getoption, item.get_closest_marker
    kernel, _ = needs(item)
    debug, lean = option("debug_kernel"), kernel == debug_kernel.LEAN
    if debug:
        chosen = [debug_kernel.SERIES]
    else:
        chosen = [*(option("kernel") or [*kernels.SERIES, debug_kernel.LEAN]), *sandbox.ENGINES]

    if kernel not in ("", *chosen) or option("part") and part_of(item) not in option("part"):
        return False
    if kernel in sandbox.ENGINES and item.callspec.params.get("link_type") == "zwarp_roce":
        return False
    if marked("uninstrumented" if debug or lean else "instrumented"):
        return False
    if lean and (option("soak") or not marked("lean")):
        return False
    if kernel == "6.1" and marked("not_on_6_1"):
        return False
    if option("soak"):
        return "soak" in item.fixturenames
    if marked("matrix"):
        return option("matrix")
    if option("long") or marked("long"):
        return option("long")
    if debug or kernel not in kernels.SERIES:
        return True
    if kernel != kernels.DEFAULT and kernels.DEFAULT in chosen and not marked("every_kernel"):
        return False
    return not marked("long_in_guests")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    # Tests that can share a boot go together.
    items[:] = sorted(filter(is_wanted, items), key=needs)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        for console in item.config.stash[_LAB].consoles():
            report.sections.append(("the end of a guest's console", console[-4000:]))


def pytest_runtest_protocol(item, nextitem):
    """Run a test once more if QEMU, and not the guest's kernel, was what failed."""
    lab = item.config.stash[_LAB]
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    item.stash[_KEEP_MODULE] = bool(nextitem) and all(
        (each.path, needs(each)) == (item.path, needs(item)) and "pair" in each.fixturenames
        for each in (item, nextitem))
    lab.emulator_failed = False
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    if reports[0].failed:  # perhaps in a boot, whose console has not been read yet
        lab.close()
    if lab.emulator_failed:
        warnings.warn(f"QEMU ran a stale breakpoint; repeating {item.nodeid}")
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
