# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Ways to cut the link of a pair for a while. Each takes the pair and one of its nodes."""

from contextlib import contextmanager


@contextmanager
def link_down(pair, node):
    """Take one end down. A veth's other end loses its carrier."""
    other, = (each for each in pair if each is not node)
    routes = []
    if node.guest is other.guest:
        # The route goes with the link, and the local table must not take over meanwhile.
        table = 100 + node.index
        node.ip(f"route replace unreachable {other.ipv4} table {table} metric 1")
        routes = [f"route add {other.ipv4} dev {node.netdev} src {node.ipv4} table {table}",
                  f"route add {other.ipv6} dev {node.netdev} src {node.ipv6} table {table}"]
    node.sysctl(f"net.ipv6.conf.{node.netdev}.keep_addr_on_down", 1)
    node.ip(f"link set {node.netdev} down")
    try:
        yield
    finally:
        node.ip(f"link set {node.netdev} up", *routes)


@contextmanager
def silence(pair, _):
    """Lose every packet, with no sign of it at either end."""
    for node in pair:
        node.netem("loss 100%")
    try:
        yield
    finally:
        for node in pair:
            node.netem("")


@contextmanager
def reset(pair, node):
    """Abort one end's TCP connections with the other. The link itself stays as it is."""
    other, = (each for each in pair if each is not node)
    killed = node.run(["ss", "--no-header", "--tcp", "--kill", "state", "established",
                       "src", node.ipv4, "dst", other.ipv4])
    assert killed.stdout and not killed.stderr, killed
    yield
