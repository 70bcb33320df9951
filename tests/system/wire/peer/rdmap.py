# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""DDP segments (RFC 5041), and the RDMAP messages that they carry (RFC 5040 and 7306)."""

import struct
from typing import NamedTuple

WRITE, READ_REQUEST, READ_RESPONSE, SEND = 0, 1, 2, 3
SEND_INVALIDATE, SEND_SOLICITED, SEND_SOLICITED_INVALIDATE, TERMINATE = 4, 5, 6, 7
IMMEDIATE, IMMEDIATE_SOLICITED, ATOMIC_REQUEST, ATOMIC_RESPONSE = 8, 9, 10, 11
FETCH_ADD, COMPARE_SWAP = 0, 2
ALL_ONES = 2**64 - 1

_TAGGED = struct.Struct("!BBIQ")
_UNTAGGED = struct.Struct("!BBIIII")
_READ_REQUEST = struct.Struct("!IQIIQ")
_ATOMIC_REQUEST = struct.Struct("!IIIQQQQQ")


def is_tagged(opcode: int) -> bool:
    return opcode in (WRITE, READ_RESPONSE)


def queue_of(opcode: int) -> int:
    return {READ_REQUEST: 1, ATOMIC_REQUEST: 1, TERMINATE: 2, ATOMIC_RESPONSE: 3}.get(opcode, 0)


class Segment(NamedTuple):
    """offset is the TO if tagged and the MO if not; an untagged stag is one to invalidate."""

    opcode: int
    payload: bytes = b""
    stag: int = 0
    offset: int = 0
    msn: int = 0
    last: bool = True

    def header(self) -> bytes:
        ddp, rdmap = self.last << 6 | 1, 1 << 6 | self.opcode
        if is_tagged(self.opcode):
            return _TAGGED.pack(0x80 | ddp, rdmap, self.stag, self.offset)
        return _UNTAGGED.pack(ddp, rdmap, self.stag, queue_of(self.opcode), self.msn, self.offset)

    def encode(self) -> bytes:
        return self.header() + self.payload

    @staticmethod
    def decode(ulpdu: bytes) -> "Segment":
        opcode, last = ulpdu[1] & 0x0F, bool(ulpdu[0] & 0x40)
        assert opcode <= ATOMIC_RESPONSE, f"opcode {opcode} is in no RFC"
        if is_tagged(opcode):
            _, _, stag, offset = _TAGGED.unpack_from(ulpdu)
            segment = Segment(opcode, ulpdu[_TAGGED.size:], stag, offset, 0, last)
        else:
            _, _, stag, _, msn, offset = _UNTAGGED.unpack_from(ulpdu)
            segment = Segment(opcode, ulpdu[_UNTAGGED.size:], stag, offset, msn, last)
        # This covers the versions, the reserved bits and the queue number.
        assert segment.encode() == ulpdu, f"a malformed header: {ulpdu[:18].hex()}"
        return segment

    def cut(self, size: int) -> list["Segment"]:
        """Divide a whole message into segments with at most this much payload."""
        return [self._replace(payload=self.payload[start:start + size], offset=self.offset + start,
                              last=start + size >= len(self.payload))
                for start in range(0, len(self.payload) or 1, size)]


class ReadRequest(NamedTuple):
    sink_stag: int = 0
    sink_offset: int = 0
    size: int = 0
    source_stag: int = 0
    source_offset: int = 0

    def encode(self) -> bytes:
        return _READ_REQUEST.pack(*self)

    @staticmethod
    def decode(payload: bytes) -> "ReadRequest":
        return ReadRequest(*_READ_REQUEST.unpack(payload))

    def response(self, data: bytes) -> Segment:
        return Segment(READ_RESPONSE, data, self.sink_stag, self.sink_offset)


class AtomicRequest(NamedTuple):
    """The defaults are those of a plain FetchAdd."""

    operation: int
    identifier: int
    stag: int
    offset: int
    data: int
    mask: int = 0
    compare: int = 0
    compare_mask: int = ALL_ONES

    def encode(self) -> bytes:
        return _ATOMIC_REQUEST.pack(*self)

    @staticmethod
    def decode(payload: bytes) -> "AtomicRequest":
        return AtomicRequest(*_ATOMIC_REQUEST.unpack(payload))

    def response(self, original: int) -> Segment:
        return Segment(ATOMIC_RESPONSE, struct.pack("!IQ", self.identifier, original))


class Terminate(NamedTuple):
    """cause is (layer, type, code). The rest quotes the offending segment, if anything does."""

    cause: tuple[int, int, int]
    segment_length: int = 0
    ddp_header: bytes = b""
    read_request: bytes = b""

    def encode(self) -> bytes:
        layer, kind, code = self.cause
        flags = (0xC0 if self.ddp_header else 0) | (0x20 if self.read_request else 0)
        length = struct.pack("!H", self.segment_length) if self.ddp_header else b""
        return (bytes([layer << 4 | kind, code, flags, 0]) + length + self.ddp_header
                + self.read_request)

    @staticmethod
    def decode(payload: bytes) -> "Terminate":
        result = Terminate((payload[0] >> 4, payload[0] & 0x0F, payload[1]))
        if payload[2] & 0x40:
            end = 6 + (_TAGGED.size if payload[6] & 0x80 else _UNTAGGED.size)
            request = payload[end:end + _READ_REQUEST.size] if payload[2] & 0x20 else b""
            result = Terminate(result.cause, int.from_bytes(payload[4:6], "big"), payload[6:end],
                               request)
        assert result.encode() == payload, f"a malformed Terminate: {payload.hex()}"
        return result
