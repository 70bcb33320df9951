# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Sockets with options that their iWARP connections would lack."""

import ctypes
import errno
import fcntl
import socket
import struct
import threading

import rig
from rig import data, expect, fails

_TCP_MD5SIG, _IP_XFRM_POLICY, _SIOCGIFADDR = 14, 17, 0x8915
_RDMA_PS_TCP = 0x106


def _address_of(interface):
    try:
        reply = fcntl.ioctl(rig.kernel_socket(), _SIOCGIFADDR, interface.encode().ljust(40, b"\0"))
    except OSError:
        return None
    return socket.inet_ntoa(reply[20:24])


def _mark(end):
    end.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 7)


def _bind_to_device(end):
    """The device is the one that has the socket's address, and so the one it would use."""
    for _, name in socket.if_nameindex():
        if _address_of(name) == end.getsockname()[0]:
            return end.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, name.encode())
    raise AssertionError("no interface has the address")


def _add_key(end):
    """It is for another host, so that the peer needs none."""
    peer = struct.pack("H2x4s", socket.AF_INET, socket.inet_aton("192.0.2.1")).ljust(128, b"\0")
    end.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG, peer + struct.pack("2xH4x80s", 3, b"key"))


def _add_ipsec_policy(end):
    """A struct xfrm_userpolicy_info that lets everything out."""
    selector = struct.pack("40xH14x", socket.AF_INET)
    end.setsockopt(socket.IPPROTO_IP, _IP_XFRM_POLICY, selector + struct.pack("104xB7x", 1))


def _stays_on_tcp(client, server):
    for end in (client, server):
        end.sendall(data(1000))
    for end in (client, server):
        expect(end, data(1000))
    return client, server


def _has_no_upgrade(end):
    with fails(errno.ENOTCONN):
        rig.checked(rig.libc.zwarp_upgrade(end.fileno(), 1000 * rig.PATIENCE))


def _each_option():
    """Leave out those that the kernel lacks, or keeps for the host's administrator."""
    for option in (_mark, _bind_to_device, _add_key, _add_ipsec_policy):
        try:
            option(rig.listen())
        except OSError as error:
            # EINVAL is what a kernel says whose xfrm_user module is not loaded.
            assert error.errno in (errno.EPERM, errno.ENOPROTOOPT, errno.EOPNOTSUPP) or (
                error.errno == errno.EINVAL and option is _add_ipsec_policy), error
        else:
            yield option


def case_a_clients_own():
    for option in _each_option():
        listener, client = rig.listen(), rig.new_socket()
        client.bind((rig.CLIENT, 0))
        option(client)
        client.connect(listener.getsockname())
        _has_no_upgrade(_stays_on_tcp(client, rig.accept(listener))[0])


def case_a_listeners():
    for option in _each_option():
        listener = rig.listen()
        option(listener)
        _has_no_upgrade(_stays_on_tcp(rig.call(listener), rig.accept(listener))[1])


def case_one_that_is_set_after_the_upgrade():
    for option in _each_option():
        client, server = rig.pair()
        option(client)
        _has_no_upgrade(_stays_on_tcp(client, server)[0])


def case_a_listener_from_elsewhere_may_have_any():
    listener = rig.kernel_socket()
    listener.bind((rig.SERVER, 0))
    listener.listen()
    _has_no_upgrade(_stays_on_tcp(rig.call(listener), rig.accept(listener))[1])


def case_the_engines_own_hold_up_no_upgrade():
    def listen_through_rdma_cm():
        libc, cm_id = rig.libc, ctypes.c_void_p()
        address = struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton(rig.SERVER))
        while not enough.is_set():
            rig.checked(libc.rdma_create_id(None, ctypes.byref(cm_id), None, _RDMA_PS_TCP))
            rig.checked(libc.rdma_bind_addr(cm_id, address))
            # TCP may be using the port.
            libc.rdma_listen(cm_id, 1)
            rig.checked(libc.rdma_destroy_id(cm_id))

    enough = threading.Event()
    with rig.thread(listen_through_rdma_cm):
        for _ in range(8):
            rig.pair()
        enough.set()
