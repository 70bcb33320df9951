# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs on a node, in place of the parts of a host with an iWARP adapter.

    serve ADDRESS PORT MAPPED SERVICE   be its iwpmd, with a TCP service on PORT that is
                                        "absent", "silent" or "talkative"
    ask ADDRESS PORT                    be its iwpmd before a call, and print the port to call
    map ADDRESS PORT MAPPED PID         be its driver, and give a real iwpmd a mapping
"""

import socket
import struct
import sys
import threading

UDP_PORT = 3935
REQUEST, ACCEPT, ACKNOWLEDGE, REJECT = 0x00, 0x10, 0x20, 0x30
# The type and IP version, a time, three ports, a handle, and two addresses.
MESSAGE = struct.Struct("!BBHHHQ16s16s")

NETLINK_RDMA = 20
IWCM_MAPINFO = (2 << 10) + 6
DO_NOT_RESERVE = 1


def family_of(address):
    return (socket.AF_INET6, 6) if ":" in address else (socket.AF_INET, 4)


def packed(address):
    return socket.inet_pton(family_of(address)[0], address).ljust(16, b"\0")


def greet(tcp):
    connection, _ = tcp.accept()
    connection.sendall(b"220 this is a mail server, and no RDMA device\r\n")
    threading.Event().wait()


def serve(address, port, mapped, service):
    family, version = family_of(address)
    mapper = socket.socket(family, socket.SOCK_DGRAM)
    mapper.bind((address, UDP_PORT))
    if service != "absent":
        tcp = socket.create_server((address, int(port)), family=family)
    print("ready", flush=True)
    if service == "talkative":
        threading.Thread(target=greet, args=[tcp], daemon=True).start()
    while True:
        data, sender = mapper.recvfrom(100)
        first, _, _, wanted, source, handle, caller, listener = MESSAGE.unpack_from(data)
        if first == REQUEST | version:
            known = (wanted, listener) == (int(port), packed(address))
            kind, wanted = (ACCEPT, int(mapped)) if known else (REJECT, wanted)
            mapper.sendto(MESSAGE.pack(kind | version, 0, 0, wanted, source, handle, caller,
                                       listener), sender)
        elif first == ACKNOWLEDGE | version:
            print("acknowledged", wanted, flush=True)


def ask(address, port):
    family, version = family_of(address)
    mapper = socket.socket(family, socket.SOCK_DGRAM)
    mapper.settimeout(60)
    mapper.connect((address, UDP_PORT))
    own, source = mapper.getsockname()[:2]
    rest = (source, 0x1122334455667788, packed(own), packed(address))
    try:
        mapper.send(b"too short")
        mapper.send(MESSAGE.pack(REQUEST | version, 0, source, int(port), *rest) + packed(own))
        first, _, _, mapped, *echo = MESSAGE.unpack(mapper.recv(100))
    except ConnectionRefusedError:
        return print("no mapper")
    assert (first, tuple(echo)) == (ACCEPT | version, rest)
    print(mapped)


def add_mapping(address, port, mapped, pid):
    """This is how the kernel tells a restarted iwpmd which ports its adapters have."""
    def place(number):
        start = struct.pack("H", socket.AF_INET) + struct.pack("!H", int(number))
        return (start + packed(address)).ljust(128, b"\0")

    values = (place(port), place(mapped), struct.pack("I", DO_NOT_RESERVE))
    body = b"".join(struct.pack("HH", 4 + len(value), kind) + value
                    for kind, value in enumerate(values, 1))
    netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_RDMA)
    netlink.sendto(struct.pack("IHHII", 16 + len(body), IWCM_MAPINFO, 1, 0, 0) + body,
                   (int(pid), 0))


if __name__ == "__main__":
    {"serve": serve, "ask": ask, "map": add_mapping}[sys.argv[1]](*sys.argv[2:])
