// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/address.h"

#include <arpa/inet.h>

#include <cstring>

#include "lib/error.h"

namespace zwarp::sockets {
namespace {

Address ask(decltype(&getsockname) call, int fd)
{
    Address address;
    socklen_t size = sizeof(address);

    return call(fd, &address.any, &size) == 0 ? Address(&address.any) : Address();
}

} // namespace

Address::Address(const sockaddr *address) : six{}
{
    if (address->sa_family == AF_INET)
        memcpy(&four, address, sizeof(four));
    if (address->sa_family != AF_INET6)
        return;
    memcpy(&six, address, sizeof(six));
    if (IN6_IS_ADDR_V4MAPPED(&six.sin6_addr))
        four = {AF_INET, six.sin6_port, {six.sin6_addr.s6_addr32[3]}, {}};
}

Address Address::local(int fd)
{
    return ask(getsockname, fd);
}

Address Address::remote(int fd)
{
    return ask(getpeername, fd);
}

Address Address::with_port(uint16_t port) const
{
    Address other = *this;

    other.four.sin_port = htons(port);
    return other;
}

in6_addr Address::host() const
{
    in6_addr mapped{};

    if (any.sa_family != AF_INET)
        return six.sin6_addr;
    mapped.s6_addr32[2] = htonl(0xffff);
    mapped.s6_addr32[3] = four.sin_addr.s_addr;
    return mapped;
}

bool Address::has_host(const in6_addr &other, unsigned bits) const
{
    const in6_addr ours = host();
    const unsigned whole = bits / 8;

    return memcmp(&ours, &other, whole) == 0 &&
           (bits % 8 == 0 || (ours.s6_addr[whole] ^ other.s6_addr[whole]) >> (8 - bits % 8) == 0);
}

std::string Address::name() const
{
    char host[INET6_ADDRSTRLEN] = "";

    if (any.sa_family == AF_INET)
        return user::text("%s:%u", inet_ntop(AF_INET, &four.sin_addr, host, sizeof(host)), port());
    return user::text("[%s]:%u", inet_ntop(AF_INET6, &six.sin6_addr, host, sizeof(host)), port());
}

} // namespace zwarp::sockets
