# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the benchmark compares: each peer is a transport with its settings."""

from dataclasses import dataclass, field
from typing import Mapping


@dataclass(frozen=True)
class Peer:
    kind: str = "rdma"
    driver: str = ""  # one of drivers.NAMES, if it needs one loaded
    parameters: Mapping[str, int] = field(default_factory=dict)
    by_hand: bool = False  # whether perftest connects without rdma_cm
    slow: bool = False  # whether an emulator holds it to a few percent of TCP's bandwidth
    sums: bool = False  # whether a bare stream has a CRC
    splices: bool = False  # whether it is sent without a copy


def _zwarp(driver: str = "zwarp", by_hand: bool = False, **changes: int) -> Peer:
    # Peers share one load of the module, so each sets all that any of them changes.
    parameters = {"crc": 0, "markers": 0, "early_placement": 0, "strict": 0, **changes}
    return Peer(driver=driver, parameters=parameters, by_hand=by_hand)


ALL = {
    "zwarp-crc": _zwarp(crc=1),  # the default settings
    "zwarp-crc-hand": _zwarp(by_hand=True, crc=1),
    "zwarp": _zwarp(),
    "zwarp-hand": _zwarp(by_hand=True),
    "zwarp-strict": _zwarp(strict=1),
    "zwarp-markers": _zwarp(crc=1, markers=1),
    "zwarp-early": _zwarp(crc=1, early_placement=1),
    "siw": Peer(driver="siw", slow=True),
    "siw-gso": Peer(driver="siw-gso"),
    "rxe": Peer(driver="rxe", slow=True),
    "tcp": Peer("tcp"),
    "tcp-blocking": Peer("tcp-blocking"),
    "ceiling-write-crc": Peer("ceiling", sums=True),
    "ceiling-splice-crc": Peer("ceiling", sums=True, splices=True),
    "ceiling-write": Peer("ceiling"),
    "ceiling-splice": Peer("ceiling", splices=True),
    "libfabric": Peer("libfabric"),
    "isa-l": Peer("isa-l"),
    "zwarp-roce": _zwarp("zwarp_roce"),
    "zwarp-roce-hand": _zwarp("zwarp_roce", by_hand=True),
    "zwarp-roce-crc": _zwarp("zwarp_roce", crc=1),
    "zwarp-roce-crc-hand": _zwarp("zwarp_roce", by_hand=True, crc=1),
    # Whatever device a real host has, as it is.
    "rdma": Peer(),
    "rdma-hand": Peer(by_hand=True),
}
