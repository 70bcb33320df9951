# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the tests of the sockets layer share."""

import time

from harness import sandbox

TIMEOUT = 300


class Layer:
    """Starts programs with the layer, and reads their log."""

    def __init__(self, guest, port):
        self.guest = guest
        self.path = f"/run/sockets-{port}.log"
        guest.write(self.path, "")

    def command(self, *words, **settings):
        variables = [f"ZWARP_SOCKETS_{name.upper()}={value}"
                     for name, value in {"log": self.path, **settings}.items()]
        return ["env", *variables, sandbox.COMMAND, "run", "--sockets", "--", *words]

    def log(self):
        return self.guest.read(self.path)

    def upgraded(self):
        """Return how many ends of connections have been."""
        return self.log().count("is upgraded to iWARP on zwarp")

    def await_upgrades(self, ends):
        deadline = time.monotonic() + TIMEOUT
        while self.upgraded() < ends:
            assert time.monotonic() < deadline and "is reset" not in self.log(), self.log()
            time.sleep(0.05)
