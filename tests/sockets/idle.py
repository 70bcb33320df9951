# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The keep-alive probes on the two TCP connections that lie idle beside an upgraded stream."""

import ctypes
import os
import socket
import struct
import time

import rig
from rig import data, expect, expect_to_end

_IP_MINTTL = 21
_OPTIONS = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE)] + [
    (socket.IPPROTO_TCP, name) for name in
    (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT, socket.TCP_USER_TIMEOUT)]


def _options(end):
    return [end.getsockopt(*option) for option in _OPTIONS]


def _pair(*values):
    """Return a pair whose client has these values for the first of the options."""
    client, server = rig.fresh_pair()
    for option, value in zip(_OPTIONS, values):
        client.setsockopt(*option, value)
    return rig.upgrade(client, server)


def _info(fd):
    """Return TCP's counts of unanswered probes and of the segments that have come."""
    info, size = ctypes.create_string_buffer(144), ctypes.c_int(144)
    rig.checked(rig.libc.getsockopt(fd, socket.IPPROTO_TCP, socket.TCP_INFO, info,
                                    ctypes.byref(size)))
    return struct.unpack("3xB136xI", info)


def _control_of(client):
    """Return the layer's other socket at the client's address."""
    def name(call, fd):
        address, size = ctypes.create_string_buffer(28), ctypes.c_int(28)
        return address.raw if call(fd, address, ctypes.byref(size)) == 0 else None

    local, remote, own = rig.libc.getsockname, rig.libc.getpeername, client.fileno()
    found, = (fd for fd in map(int, os.listdir("/proc/self/fd"))
              if name(local, fd) == name(local, own)
              and name(remote, fd) not in (None, name(remote, own)))
    return found


def _cut_off(end):
    """The socket gets nothing more, as if a firewall dropped it."""
    end.setsockopt(socket.IPPROTO_IP, _IP_MINTTL, 255)


def _finish(client, server):
    assert rig.is_upgraded(client)
    client.sendall(data(100000))
    client.close()
    expect_to_end(server, data(100000))


def case_probes_pass_unseen_and_end_nothing():
    """They are 15 s apart, so all the pairs share the wait."""
    plain, watched, rarely = _pair(), _pair(), _pair(1, 7200)
    # One unanswered probe would end either of these, if it counted.
    strict, own = _pair(0, 1, 1, 1, 1000), _pair(1, 7200, 75, 9, 1000)
    for _, server in (strict, own):
        _cut_off(server)
    plain[0].sendall(b"a")
    expect(plain[1], b"a")

    chosen = {client: _options(client) for client, _ in (plain, watched, rarely, strict, own)}
    idle = [plain[0].fileno(), _control_of(plain[0]), rarely[0].fileno()]
    before = [_info(fd)[1] for fd in idle]

    def is_probed():
        assert _options(watched[0]) == chosen[watched[0]]
        # Each round brings the peer's probe, or the answer to ours.
        return _info(strict[0].fileno())[0] >= 2 and all(
            _info(fd)[1] >= count + 2 for fd, count in zip(idle, before))

    rig.until(is_probed, lambda: "no probes have passed")
    assert _info(own[0].fileno())[0] == 0
    for _, server in (strict, own):
        server.setsockopt(socket.IPPROTO_IP, _IP_MINTTL, 0)
    for client, server in (plain, watched, rarely, strict, own):
        assert _options(client) == chosen[client]
        _finish(client, server)


def case_options_outlast_a_probe():
    """Whatever the sysctls have made them."""
    client, server = _pair()
    before = _options(client)
    time.sleep(17)
    assert _options(client) == before
    _finish(client, server)
