# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""FPDUs with markers (RFC 5044, 4.2 to 4.4). A position counts from the end of the start-up."""

import struct
from typing import Callable

from . import mpa

PERIOD = 512

# Gives a marker's 32 bits from the pointer that it should hold.
Forger = Callable[[int], int]


def frame(ulpdu: bytes, crc: bool, position: int, forge: Forger = int) -> bytes:
    """Return the FPDU as it is sent at this position, with its leading marker if it has one."""
    plain = mpa.frame(ulpdu, crc=False)
    marked = b""
    length_field = 0 if position % PERIOD else 4
    while plain:
        if (position + len(marked)) % PERIOD == 0:
            marked += struct.pack("!I", forge(len(marked) - length_field if marked else 0))
        room = -(position + len(marked)) % PERIOD
        marked, plain = marked + plain[:room], plain[room:]
    return marked[:-4] + struct.pack("<I", mpa.crc32c(marked[:-4])) if crc else marked


def end_of(ulpdu_length: int, position: int) -> int:
    """Return the position behind an FPDU."""
    left = mpa.fpdu_size(ulpdu_length)
    while left:
        if position % PERIOD == 0:
            position += 4
        step = min(left, -position % PERIOD)
        position, left = position + step, left - step
    return position


def read_ulpdu(read: mpa.Reader, crc: bool, position: int) -> bytes:
    marked = read(2 if position % PERIOD else 6)
    length = int.from_bytes(marked[-2:], "big")
    assert length <= mpa.MAX_ULPDU, f"a ULPDU of {length} bytes"
    marked += read(end_of(length, position) - position - len(marked))
    first = -position % PERIOD
    plain = marked[:first] + b"".join(marked[start + 4:start + PERIOD]
                                      for start in range(first, len(marked), PERIOD))
    ulpdu = plain[2:2 + length]
    expected = frame(ulpdu, crc, position)
    assert marked[:-4] == expected[:-4], f"a wrong marker or pad at {position}: {marked.hex()}"
    assert not crc or marked == expected, f"bad CRC at {position}"
    return ulpdu


def filler_size(header_size: int, position: int, distance: int) -> int:
    """Return the payload of an FPDU after which the next marker is this far away."""
    size = (-distance - position - mpa.fpdu_size(header_size) - 8) % PERIOD
    for each in range(size, size + PERIOD + 12, 4):
        if (end_of(header_size + each, position) + distance) % PERIOD == 0:
            return each
    raise ValueError(f"no FPDU can end {distance} bytes before a marker")
