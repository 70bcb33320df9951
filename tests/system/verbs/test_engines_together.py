# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The user-level engine, in a guest, against the module and against siw."""

import pytest

from harness.guest import drivers
from support import stock, verbs
from support.user_level import RUN, with_user_level

pytestmark = pytest.mark.kernels("6.12", "7.3")

either_role = pytest.mark.parametrize("role", ["server", "client"])


@pytest.mark.long
@pytest.mark.delayed
@pytest.mark.networks("side_by_side")
def test_requests_that_follow_the_accept_on_a_slow_wire(pair):
    """Outside a guest, the engine's wire takes no time."""
    verbs.expect_all_passed(pair.server.run(
        [*RUN, "--engine", "user", "--", *pair.verbs_test("process/burst")],
        env={"ZWARP_TRANSPORT": "iwarp"}, timeout=verbs.TIMEOUT))


@either_role
def test_with_the_module(pair, port, role):
    crc = int(role == "server")
    drivers.set_parameters(pair.server.guest, crc=crc)
    pair.server.netem("loss 1%")
    mixed, other = with_user_level(pair, role, ZWARP_CRC=str(crc))

    with stock.placing([other], 3 << 20):
        verbs.run_stream(mixed, port, 3)
    with stock.placing([other], 20 * 70000):
        stock.pingpong(mixed, port + 1, "rc", 70000)
    pair.server.netem("")
    with stock.placing([other], 20 * 1024):
        stock.pingpong(mixed, port + 2, "ud", 1024)
    counters = other.counters()
    assert counters["crc_errors"] == counters["terminates_sent"] == 0
    assert counters["terminates_received"] == 0
    assert counters["tx_zerocopy_bytes"] > 0, "the extensions were not agreed"


@pytest.mark.kernels("6.12")
@either_role
@pytest.mark.long_in_guests
@stock.uses_siw
def test_with_siw(pair, port, role):
    mixed, other = with_user_level(pair, role)
    drivers.attach(other, "siw")
    stock.rping(mixed, port, pair.server.ipv4, wildcard=pair.server.ipv4)


def test_run_prefers_the_kernel_device(pair):
    def preloaded(*options):
        shown = pair.server.run([*RUN, *options, "sh", "-c", 'echo "$LD_PRELOAD"'], check=False)
        return shown.status, "libzwarp-user" in shown.stdout

    assert preloaded() == preloaded("--engine", "kernel") == (0, False)
    assert preloaded("--engine", "user") == (0, True)
    drivers.unload(pair.server.guest, "zwarp")
    assert preloaded() == (0, True)
    assert preloaded("--engine", "kernel") == (125, False)
