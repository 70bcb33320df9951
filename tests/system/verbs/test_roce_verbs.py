# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What is particular to a RoCE link. Tests marked roce elsewhere run on it too."""

import re

import pytest

from harness.guest import drivers
from support import stock, verbs
from support.user_level import with_user_level

IPV4_GID = 3

only_here = pytest.mark.roce(only=True)


@pytest.mark.roce(only=True, quick=True)
@pytest.mark.every_kernel
def test_a_little_of_everything(pair):
    with stock.placing(pair, 1 << 20):
        verbs.run_cases(pair, "connections/private-data", "data/pipeline", "disconnect/",
                        "usual-gids/")


@only_here
@pytest.mark.networks("side_by_side")
def test_rdma_cm(pair, port):
    verbs.run_cases(pair, "roce/", options=["--port", port])


@only_here
@pytest.mark.delayed
def test_progress_channels_and_exit(pair):
    verbs.run_cases(pair, "process/", "forked/")


@only_here
@pytest.mark.parametrize("other_end", ["iwarp_link", "user_level"])
@pytest.mark.parametrize("role", ["server", "client"])
def test_by_hand_with_other_kinds(pair, port, role, other_end):
    """The link has the given role. The other kinds have their IPv4 address as GID 0."""
    link, other_role = getattr(pair, role), {"server": "client", "client": "server"}[role]
    if other_end == "user_level":
        pair, _ = with_user_level(pair, other_role)
    else:
        drivers.attach(getattr(pair, other_role), "zwarp")

    for gid in (0, IPV4_GID):
        gids = (gid, 0) if role == "server" else (0, gid)
        for offset, (kind, size) in enumerate([("rc", 70000), ("uc", 70000), ("ud", 1024)]):
            with stock.placing([link], 20 * size):
                sides = stock.pingpong(pair, port + gid + offset, kind, size, gid=gids)
            own = "::ffff:" + link.ipv4 if gid else "fe80::5efe:"
            assert re.search(rf"local address: .* GID:? {own}", sides[role == "client"].stdout)
