# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Wireshark reads what zwarp sends with strict=1 as iWARP."""

import collections
import re
import signal
import subprocess

from harness.guest import drivers
from support import verbs

# traffic/sample reads, writes and sends each of four sizes.
SAMPLE_BYTES = 3 * (0 + 1 + 1001 + 5002)
HEADER_BYTES = {"Write": 14, "Read Response": 14, "Send": 18, "Read Request": 18 + 28}


def capture_sample(pair, port):
    server = pair.server
    path = server.guest.shared / "sample.pcap"
    server.guest.undo.callback(path.unlink, missing_ok=True)
    tcpdump = server.spawn(["tcpdump", "-Z", "root", "-i", server.netdev, "-n", "-l", "--print",
                            "-U", "-w", path, f"tcp portrange {port}-{port + 1}"])
    tcpdump.expect("listening on")
    verbs.run_cases(pair, "traffic/sample", "connections/nobody-listens", options=["--port", port])
    # The knock on the next port came last, so everything before it has been written.
    tcpdump.expect(rf"\.{port + 1}: Flags \[S\]")
    tcpdump.kill(signal.SIGINT)
    tcpdump.wait().expect("^0 packets dropped by kernel")
    return path


def tshark(path, *options):
    # The payload is noise, so the protocols that run over iWARP must not guess at it.
    command = ["tshark", "-n", "-r", path, "-o", "tcp.try_heuristic_first:TRUE",
               "-o", "tcp.reassemble_out_of_order:TRUE",
               "--disable-protocol", "rpcordma", "--disable-protocol", "smb_direct", *options]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_tshark_decodes_a_strict_capture(pair, port):
    drivers.set_parameters(pair.server.guest, strict=1)
    decoded = tshark(capture_sample(pair, port), "-V")

    assert decoded.count("Request frame header") == decoded.count("Reply frame header") == 1
    assert not re.search("malformed|bad crc", decoded, re.IGNORECASE)

    lengths = [int(length) for length in re.findall(r"ULPDU length: (\d+)", decoded)]
    opcodes = collections.Counter(re.findall(r"OpCode: ([\w ]+) \(", decoded))
    assert decoded.count("Good CRC32") == len(lengths) == sum(opcodes.values())
    assert opcodes.keys() == HEADER_BYTES.keys()
    # No frame escaped the dissector.
    headers = sum(HEADER_BYTES[name] * count for name, count in opcodes.items())
    assert sum(lengths) - headers == SAMPLE_BYTES
