# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs the independent peer in wire/peer against zwarp."""

import shlex
import sys

from support import verbs


def run_peer(pair, port, *groups, transport="iwarp"):
    """Most cases expect iWARP's events and QP states, so the user-level engine has those."""
    server, client = pair
    other_address = "10.0.0.3"
    client.ip(f"address add {other_address}/24 dev {client.netdev}")
    client.guest.undo.callback(client.ip, f"address del {other_address}/24 dev {client.netdev}")
    # Or each call that fails would wait a second for a port mapper.
    client.sysctl("net.ipv4.icmp_ratelimit", 0)
    program, place = verbs.PROGRAM, server.place()
    if pair.native:
        program = shlex.join(["nsenter", f"--net=/run/netns/{server.netns}",
                              "env", f"ZWARP_TRANSPORT={transport}",
                              *server.guest.launcher(), program])
        place = server.ipv4
    verbs.expect_all_passed(client.run(
        [sys.executable, "-S", "-m", "peer", program, server.device, place,
         port, client.ipv4, other_address, *groups],
        env={"PYTHONPATH": "tests/system/wire"}, timeout=verbs.TIMEOUT))
