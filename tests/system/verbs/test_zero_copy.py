# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Large requests are sent by reference, and their completions can be trusted all the same."""

import pytest

from harness.guest import drivers
from support import stock, verbs

MIB = 1 << 20


@pytest.fixture
def pluggable(bare_pair):
    """Lets a new connection of the client's put a whole message into its interface's queue."""
    server, client = bare_pair
    client.guest.run(["modprobe", "sch_plug"])
    client.sysctl("net.ipv4.tcp_min_tso_segs", 64)
    client.ip(f"route add {server.ipv4} dev {client.netdev} initcwnd 100")
    client.guest.undo.callback(client.ip, f"route del {server.ipv4}")


@pytest.mark.long
@pytest.mark.roce
def test_changed_source_arrives_until_completion(pair, pluggable):
    drivers.set_parameters(pair.server.guest, crc=0)
    verbs.run_cases(pair, "referenced/", "copied/", "read-response/referenced", "completion/",
                    "flush/", "abandon/")


@pytest.mark.roce
def test_with_crc(pair, pluggable):
    """A source may change at any time, and that must not break the CRC."""
    verbs.run_cases(pair, "referenced/", "read-response/copied", "placed/", "completion/write",
                    "flush/send-error-state", "abandon/")
    counters = pair.server.counters()
    assert (counters["rx_changed_frames"], counters["crc_errors"]) == (2, 0)


@pytest.mark.parametrize("prefixes", [
    pytest.param(["placed/", "referenced/write", "flush/send-error-state", "abandon/"], id="some"),
    pytest.param(["referenced/", "copied/", "read-response/referenced", "completion/", "flush/"],
                 id="all", marks=pytest.mark.long)])
@pytest.mark.roce
def test_by_hand(pair, pluggable, prefixes):
    drivers.set_parameters(pair.server.guest, crc=0)
    verbs.run_cases(pair, *prefixes, options=["--by-hand"])


@pytest.mark.every_kernel
@pytest.mark.parametrize("prefixes", [
    pytest.param(["referenced/write", "completion/write", "flush/send-error-state"], id="some"),
    stock.long(["referenced/", "completion/", "flush/"], id="all")])
def test_towards_a_plain_peer(pair, pluggable, prefixes):
    """veth copies such packets as it delivers them, which is after the plug."""
    verbs.use_large_plain_frames(pair)
    drivers.set_parameters(pair.server.guest, crc=0)
    verbs.run_cases(pair, *prefixes)


@stock.long_in_a_guest
@stock.uses_siw
def test_a_driver_that_copies_fails(bare_pair, pluggable):
    for node in bare_pair:
        drivers.attach(node, "siw-gso")
    outcome = bare_pair.client.guest.run(bare_pair.verbs_test("referenced/write"), check=False)
    assert "FAILED: byte 0 of 32768 is wrong" in outcome.stdout


@pytest.mark.every_kernel
@stock.either_crc()
@pytest.mark.roce
def test_counters_for_megabyte_writes(pair, crc):
    drivers.set_parameters(pair.server.guest, crc=crc)
    verbs.run_cases(pair, "traffic/megabyte-writes")
    received, sent = (node.counters() for node in pair)
    total = 32 * MIB
    assert 0.99 * total <= sent["tx_zerocopy_bytes"] <= total
    assert sent["tx_copied_bytes"] < 0.01 * total
    assert received["rx_staged_bytes"] < 0.01 * total
    for_ib_cm = 16 * 256 * pair.server.has_roce_link
    assert 0.99 * total <= received["rx_placed_bytes"] <= total + for_ib_cm


@pytest.mark.every_kernel
def test_local_plain_peer_counts_as_copied(pair):
    verbs.use_large_plain_frames(pair)
    drivers.set_parameters(pair.server.guest, crc=0)
    verbs.run_cases(pair, "traffic/megabyte-writes")
    sent = pair.client.counters()
    assert sent["tx_copied_bytes"] >= 0.99 * 32 * MIB > 100 * sent["tx_zerocopy_bytes"]


@pytest.mark.networks("two_guests")
@pytest.mark.parametrize("plain", [False, True], ids=["zwarp_peer", "plain_peer"])
@pytest.mark.roce
def test_between_two_machines(pair, port, plain):
    rounds = 8
    if plain:
        verbs.use_large_plain_frames(pair)
        for guest in pair.guests:
            drivers.set_parameters(guest, crc=0)
    verbs.run_stream(pair, port, rounds)
    for node in pair:
        # A round is a Write of 1 MiB and a Send of 128 KiB, beside a Read that is copied.
        assert node.counters()["tx_zerocopy_bytes"] >= 0.99 * rounds * (MIB + MIB // 8)
