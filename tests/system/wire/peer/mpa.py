# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Start-up frames and FPDUs: RFC 5044, with the enhanced start-up of RFC 6581."""

import struct
from typing import Callable, NamedTuple, Optional

REQUEST_KEY = b"MPA ID Req Frame"
REPLY_KEY = b"MPA ID Rep Frame"
MARKERS, CRC, REJECT, ENHANCED = 0x80, 0x40, 0x20, 0x10
MAX_ULPDU = 64768

# Returns exactly that many bytes of the stream.
Reader = Callable[[int], bytes]


def _crc_of_byte(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[crc & 0xFF ^ byte] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


class Terms(NamedTuple):
    """The two words that open the private data of an enhanced start-up frame."""

    ird: int = 4
    ord: int = 4
    peer_to_peer: bool = False
    send_rtr: bool = False
    write_rtr: bool = False
    read_rtr: bool = False

    def encode(self) -> bytes:
        return struct.pack("!HH", self.peer_to_peer << 15 | self.send_rtr << 14 | self.ird,
                           self.write_rtr << 15 | self.read_rtr << 14 | self.ord)

    @staticmethod
    def decode(data: bytes) -> "Terms":
        first, second = struct.unpack("!HH", data)
        return Terms(first & 0x3FFF, second & 0x3FFF, bool(first & 0x8000), bool(first & 0x4000),
                     bool(second & 0x8000), bool(second & 0x4000))


class Startup(NamedTuple):
    """A request or a reply. Having terms is what sets the enhanced flag."""

    revision: int = 1
    flags: int = CRC
    terms: Optional[Terms] = None
    private_data: bytes = b""

    def encode(self, key: bytes) -> bytes:
        data = (self.terms.encode() if self.terms else b"") + self.private_data
        flags = self.flags | (ENHANCED if self.terms else 0)
        return key + struct.pack("!BBH", flags, self.revision, len(data)) + data

    @staticmethod
    def read(read: Reader, key: bytes) -> "Startup":
        found, flags, revision, length = struct.unpack("!16sBBH", read(20))
        assert found == key, f"the key is {found!r}"
        assert length <= 512, f"{length} bytes of private data"
        data = read(length)
        if flags & ENHANCED:
            return Startup(revision, flags & ~ENHANCED, Terms.decode(data[:4]), data[4:])
        return Startup(revision, flags, None, data)


def fpdu_size(ulpdu_length: int) -> int:
    return (2 + ulpdu_length + 3) // 4 * 4 + 4


def frame(ulpdu: bytes, crc: bool) -> bytes:
    body = (struct.pack("!H", len(ulpdu)) + ulpdu).ljust(fpdu_size(len(ulpdu)) - 4, b"\0")
    # With CRC off the field may hold anything, which the receiver must ignore.
    return body + (struct.pack("<I", crc32c(body)) if crc else b"junk")


def read_ulpdu(read: Reader, crc: bool) -> bytes:
    prefix = read(2)
    length = int.from_bytes(prefix, "big")
    assert length <= MAX_ULPDU, f"a ULPDU of {length} bytes"
    rest = read(fpdu_size(length) - 2)
    assert not any(rest[length:-4]), "the padding is not zero"
    if crc:
        assert int.from_bytes(rest[-4:], "little") == crc32c(prefix + rest[:-4]), "bad CRC"
    return rest[:length]
