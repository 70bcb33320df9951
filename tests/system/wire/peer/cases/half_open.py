# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Start-ups that never end are limited in time and in number. These cases are slow."""

import resource
import select
import time

from .. import mpa
from ..connection import Connection
from ..mpa import REPLY_KEY, REQUEST_KEY, Startup
from . import Rig
from .startup import works

SECONDS, MOST = 30, 1024


def has_ended(peer: Connection, seconds: float = 0) -> bool:
    poll = select.poll()
    poll.register(peer.tcp, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def case_time_outs(rig: Rig) -> None:
    """A caller is silent, another drips, a program does not answer, and nor does a responder."""
    start = time.monotonic()
    unanswered = rig.open_tcp()
    unanswered.send_startup(REQUEST_KEY, Startup())
    rig.agent.request()
    silent, dripping = rig.open_tcp(), rig.open_tcp()
    called, _ = rig.be_called()
    for byte in Startup(private_data=bytes(100)).encode(REQUEST_KEY)[:-1]:
        ended = [has_ended(peer) for peer in (unanswered, silent, called, dripping)]
        assert not any(ended) or time.monotonic() - start > SECONDS - 1, ended
        if has_ended(dripping):
            break
        dripping.tcp.sendall(bytes([byte]))
        has_ended(dripping, 0.7)
    else:
        raise AssertionError("each byte put the deadline off")
    assert unanswered.receive_startup(REPLY_KEY).flags & mpa.REJECT
    for peer in (unanswered, silent, called, dripping):
        peer.expect_close()
    rig.agent.expect_event("UNREACHABLE")


def case_the_oldest_make_way(rig: Rig) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * MOST, 2 * MOST))
    start, extra = time.monotonic(), 100
    callers = [rig.open_tcp() for _ in range(MOST + extra)]
    works(rig, rig.initiate())
    for peer in callers[:extra]:
        peer.expect_close()
    # The connection that worked took one more place.
    ended = sum(map(has_ended, callers))
    assert ended <= extra + 1 or time.monotonic() - start > SECONDS - 1, f"{ended} were closed"
