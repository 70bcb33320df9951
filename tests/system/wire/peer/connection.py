# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One iWARP stream, in either role. It checks the framing of all that it receives."""

import contextlib
import select
import socket
import struct

from . import markers, mpa, rdmap
from .rdmap import Segment

# Only a failing case waits this long.
PATIENCE = 90
# What zwarp sends when TCP is slow to acknowledge a request.
PROMPT = Segment(rdmap.WRITE, b"", 0x7a770001)


class Connection:
    def __init__(self, tcp: socket.socket) -> None:
        tcp.settimeout(PATIENCE)
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.tcp = tcp
        self.crc = False
        self.sends_markers = self.gets_markers = False
        self.sent = self.received = 0  # bytes of FPDUs, with their markers
        self.largest_fpdu = 0  # of those received
        self.prompts = 0
        self._sent_msn = [0, 0, 0, 0]
        self._received_msn = [0, 0, 0, 0]

    def send_startup(self, key: bytes, startup: mpa.Startup) -> None:
        self.crc |= bool(startup.flags & mpa.CRC)
        self.gets_markers = bool(startup.flags & mpa.MARKERS)
        self.tcp.sendall(startup.encode(key))

    def receive_startup(self, key: bytes) -> mpa.Startup:
        startup = mpa.Startup.read(self._read, key)
        self.crc |= bool(startup.flags & mpa.CRC)
        self.sends_markers = bool(startup.flags & mpa.MARKERS)
        return startup

    def numbered(self, message: Segment) -> Segment:
        """Give a message the next sequence number of its queue, if it needs one."""
        if rdmap.is_tagged(message.opcode):
            return message
        queue = rdmap.queue_of(message.opcode)
        self._sent_msn[queue] += 1
        return message._replace(msn=self._sent_msn[queue])

    def frame(self, segment: Segment) -> bytes:
        return self.frame_ulpdu(segment.encode())

    def frame_ulpdu(self, ulpdu: bytes, forge: markers.Forger = int) -> bytes:
        """Frames must be sent in the order in which they were made."""
        frame = (markers.frame(ulpdu, self.crc, self.sent, forge) if self.sends_markers
                 else mpa.frame(ulpdu, self.crc))
        self.sent += len(frame)
        return frame

    def send(self, message: Segment, segment_size: int = 1400) -> Segment:
        """Send a whole message, and return it with its number."""
        message = self.numbered(message)
        self.tcp.sendall(b"".join(map(self.frame, message.cut(segment_size))))
        return message

    def hang_up(self, reset: bool) -> None:
        self.tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        self.tcp.close()

    def receive(self) -> Segment:
        """Return the next message, as if it had been one segment."""
        message = self.receive_segment()
        while not message.last:
            more = self.receive_segment()
            assert ((more.opcode, more.stag, more.msn, more.offset) ==
                    (message.opcode, message.stag, message.msn,
                     message.offset + len(message.payload))), "a segment is out of place"
            message = message._replace(payload=message.payload + more.payload, last=more.last)
        if not rdmap.is_tagged(message.opcode):
            queue = rdmap.queue_of(message.opcode)
            self._received_msn[queue] += 1
            assert (message.msn, message.offset) == (self._received_msn[queue], 0), \
                f"MSN {message.msn} and MO {message.offset} on queue {queue}"
        return message

    def expect(self, opcode: int) -> Segment:
        message = self.receive()
        assert message.opcode == opcode, \
            f"opcode {message.opcode} in place of {opcode}: {message.payload[:8].hex()}"
        return message

    def expect_silence(self, seconds: float = 0.2) -> None:
        while select.select([self.tcp], [], [], seconds)[0]:
            assert self._receive_unless_prompt() is None, "the other end spoke"

    def expect_close(self) -> None:
        with contextlib.suppress(ConnectionResetError):
            self.expect_end()

    def expect_end(self) -> None:
        """Expect a FIN."""
        while extra := self.tcp.recv(64, socket.MSG_PEEK):
            assert self.received and self._receive_unless_prompt() is None, \
                f"expected the end of the stream, got {extra.hex()}"

    def receive_segment(self) -> Segment:
        while (segment := self._receive_unless_prompt()) is None:
            pass
        return segment

    def _receive_unless_prompt(self) -> Segment | None:
        """The first frame may look the same, but says that the initiator is ready to receive."""
        is_first = not self.received
        if self.gets_markers:
            ulpdu = markers.read_ulpdu(self._read, self.crc, self.received)
            size = markers.end_of(len(ulpdu), self.received) - self.received
        else:
            ulpdu = mpa.read_ulpdu(self._read, self.crc)
            size = mpa.fpdu_size(len(ulpdu))
        self.received += size
        self.largest_fpdu = max(self.largest_fpdu, size)
        segment = Segment.decode(ulpdu)
        if is_first or segment != PROMPT:
            return segment
        self.prompts += 1
        return None

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            more = self.tcp.recv(size - len(data))
            assert more, "the other end closed"
            data += more
        return data
