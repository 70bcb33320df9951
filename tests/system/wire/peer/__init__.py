# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A plain iWARP peer over ordinary sockets, written from the RFCs and Documentation/wire.md.

It shares nothing with the driver, so that the two cannot agree on a mistake. mpa, markers, rdmap
and connection are the peer; agent drives the verbs end that it talks to; cases are what it checks.
"""
