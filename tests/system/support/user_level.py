# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The user-level engine in a guest, in place of a node's device."""

import copy

RUN = ["build/bin/zwarp", "run"]


def on_user_level(node, **settings):
    """Delete the node's device, and return a copy whose programs use the user-level engine."""
    def spawn(command, env=None, **options):
        return node.spawn([*RUN, "--engine", "user", "--", *command],
                          env={"ZWARP_NETDEV": node.netdev, **settings, **(env or {})}, **options)

    node.run(["rdma", "link", "delete", node.device])
    changed = copy.copy(node)
    changed.spawn, changed.device = spawn, "zwarp0"
    return changed


def with_user_level(pair, role, **settings):
    """Return the pair with that engine at one end, and the other node."""
    mixed = pair._replace(**{role: on_user_level(getattr(pair, role), **settings)})
    return mixed, pair.client if role == "server" else pair.server
