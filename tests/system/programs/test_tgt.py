# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""tgt as an iSER target, and libiscsi as its initiator."""

import random

import pytest

from harness.fetch import packages
from support import stock

pytestmark = [*stock.engine_alone, pytest.mark.long]

TARGET = "iqn.2026-01.org.example:disk"
INITIATOR = "iqn.2026-01.org.example:client"


def test_iser_on_the_port_that_iscsi_has_too(pair):
    server, client = pair
    sbin, folder = packages.tgt(), server.guest.shared
    content = random.randbytes(4 << 20)
    (folder / "written").write_bytes(content)
    server.run(["truncate", "--size", len(content), folder / "disk"])

    daemon = server.spawn([sbin / "tgtd", "--foreground"])
    server.guest.until("tgtd", lambda: daemon.status is not None or server.run(
        [sbin / "tgtadm", "--mode", "system", "--op", "show"], check=False).status == 0)
    for words in (["target", "--op", "new", "--targetname", TARGET],
                  ["logicalunit", "--op", "new", "--lun", 1, "--backing-store", folder / "disk"],
                  ["target", "--op", "bind", "--initiator-address", "ALL"],
                  ["target", "--op", "bind", "--initiator-name", INITIATOR]):
        server.run([sbin / "tgtadm", "--lld", "iser", "--tid", 1, "--mode", *words])

    with stock.placing([server], len(content)), stock.placing([client], len(content)):
        client.run(f"build/tests/programs/iscsi_copy iser://{server.ipv4}/{TARGET}/1 "
                   f"< {folder}/written > {folder}/read")
    assert (folder / "disk").read_bytes() == content
    assert (folder / "read").read_bytes() == content
