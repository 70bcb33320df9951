# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The module's parameters, as people type them."""

import re

from harness import host
from harness.guest import drivers


def test_defaults_of_the_module_can_be_typed(guest):
    def load(**parameters):
        drivers.load(guest, "zwarp", **parameters)
        assert guest.listdir("/sys/class/infiniband") == []
        values = {name: guest.read(f"/sys/module/zwarp/parameters/{name}")
                  for name in defaults if name not in ("netdev", "roce")}
        drivers.unload(guest, "zwarp")
        return values

    page = (host.REPO / "Documentation/man/zwarp.7").read_text().replace("\\-", "-")
    defaults = dict(re.findall(r'(?m)^\.BR ([a-z]\w+) " \(default: (.*)\)"$', page))

    assert defaults["netdev"] == defaults["roce"] == "none"
    assert load(**{name: f'" {value.title()} "' for name, value in defaults.items()}) == load()
