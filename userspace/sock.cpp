// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/sock.h"

#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <array>
#include <climits>

namespace zwarp::user {
namespace {

constexpr zw_gid ipv4_prefix{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
constexpr size_t ipv4_offset = 12;

} // namespace

zw_gid gid_of(in_addr address)
{
    zw_gid gid = ipv4_prefix;

    memcpy(gid.raw + ipv4_offset, &address, sizeof(address));
    return gid;
}

bool is_ipv4(const zw_gid &gid)
{
    return zw_gid_is_ipv4(&gid);
}

std::string name_of(const zw_gid &gid)
{
    std::array<char, INET6_ADDRSTRLEN> name{};

    return is_ipv4(gid) ? inet_ntop(AF_INET, gid.raw + ipv4_offset, name.data(), name.size())
                        : inet_ntop(AF_INET6, gid.raw, name.data(), name.size());
}

Address::Address(const sockaddr *address) : storage{}
{
    require(address != nullptr, EINVAL);
    require(address->sa_family == AF_INET || address->sa_family == AF_INET6, EAFNOSUPPORT);
    memcpy(&storage, address, address->sa_family == AF_INET ? sizeof(four) : sizeof(six));
    if (family() == AF_INET6 && is_ipv4(gid()))
        *this = Address(gid(), port(), 0);
}

Address::Address(const zw_gid &gid, uint16_t port, int interface) : storage{}
{
    if (is_ipv4(gid)) {
        four.sin_family = AF_INET;
        memcpy(&four.sin_addr, gid.raw + ipv4_offset, sizeof(four.sin_addr));
    } else {
        six.sin6_family = AF_INET6;
        memcpy(&six.sin6_addr, &gid, sizeof(gid));
        if (IN6_IS_ADDR_LINKLOCAL(&six.sin6_addr))
            six.sin6_scope_id = interface;
    }
    set_port(port);
}

zw_gid Address::gid() const
{
    return family() == AF_INET6 ? gid_from(&six.sin6_addr) : gid_of(four.sin_addr);
}

bool Address::is_wildcard() const
{
    return gid() == ipv4_prefix || gid() == zw_gid{};
}

bool Address::is_loopback() const
{
    return family() == AF_INET ? gid().raw[ipv4_offset] == IN_LOOPBACKNET
                               : IN6_IS_ADDR_LOOPBACK(&six.sin6_addr);
}

std::string Address::name() const
{
    return text(family() == AF_INET ? "%s:%u" : "[%s]:%u", name_of(gid()).c_str(), port());
}

Socket::Socket(int family, int type) : Descriptor(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0))
{
    if (type == SOCK_STREAM)
        set(IPPROTO_TCP, TCP_NODELAY, 1);
}

Socket Socket::for_any_address(int type)
{
    try {
        Socket both(AF_INET6, type);

        both.set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
        return both;
    } catch (const Refusal &) {
        return {AF_INET, type};
    }
}

void Socket::set(int level, int name, int value) const
{
    setsockopt(fd(), level, name, &value, sizeof(value));
}

void Socket::set_traffic_class(uint8_t traffic_class) const
{
    set(IPPROTO_IP, IP_TOS, traffic_class);
    set(IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
}

bool Socket::bind_interface(int index) const
{
    if (setsockopt(fd(), SOL_SOCKET, SO_BINDTOIFINDEX, &index, sizeof(index)) == 0)
        return true;
    notice(text("cannot keep traffic to its interface: %s", strerror(errno)));
    return false;
}

int Socket::bind(const Address &address) const
{
    return ::bind(fd(), &address.any, address.size()) == 0 ? 0 : errno;
}

int Socket::bind_any(uint16_t port) const
{
    Address address = local();

    address.set_port(port);
    return bind(address);
}

Address Socket::local() const
{
    Address address;
    socklen_t size = sizeof(address);

    checked(getsockname(fd(), &address.any, &size));
    return Address(&address.any);
}

int Socket::interface() const
{
    int index = 0;
    socklen_t size = sizeof(index);

    getsockopt(fd(), SOL_SOCKET, SO_BINDTOIFINDEX, &index, &size);
    return index;
}

int Socket::unacknowledged() const
{
    int bytes = 0;

    return ioctl(fd(), SIOCOUTQ, &bytes) == 0 ? bytes : INT_MAX;
}

zw_tcp_status Socket::status() const
{
    tcp_info info{};
    socklen_t size = sizeof(info);

    getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size);
    return {info.tcpi_last_ack_recv, info.tcpi_retransmits, info.tcpi_probes,
            info.tcpi_ca_state >= TCP_CA_Recovery, unacknowledged() != 0};
}

} // namespace zwarp::user
