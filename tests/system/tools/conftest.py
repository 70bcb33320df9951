# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fixtures for the tests of zwarp doctor."""

import pytest

from support.doctor import Host


@pytest.fixture
def hosts(pair):
    server, client = map(Host, pair)
    client.peer = server
    return server, client
