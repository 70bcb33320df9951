// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/address.h"

#include <arpa/inet.h>

#include <cstring>

#include "lib/text.h"

namespace zwarp {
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
        *this = Address(six.sin6_addr, port());
}

Address::Address(const in6_addr &host, uint16_t port, int interface) : six{}
{
    if (IN6_IS_ADDR_V4MAPPED(&host))
        four = {AF_INET, htons(port), {host.s6_addr32[3]}, {}};
    else
        six = {AF_INET6, htons(port), 0, host,
               IN6_IS_ADDR_LINKLOCAL(&host) ? static_cast<uint32_t>(interface) : 0};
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

    other.set_port(port);
    return other;
}

in6_addr Address::host() const
{
    in6_addr mapped{};

    if (family() != AF_INET)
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

bool Address::is_wildcard() const
{
    return family() == AF_INET ? four.sin_addr.s_addr == INADDR_ANY : IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr);
}

bool Address::is_loopback() const
{
    return family() == AF_INET ? ntohl(four.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                               : IN6_IS_ADDR_LOOPBACK(&six.sin6_addr);
}

bool Address::is_link_local() const
{
    return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&six.sin6_addr);
}

std::string Address::host_name() const
{
    char host[INET6_ADDRSTRLEN] = "";

    return family() == AF_INET ? inet_ntop(AF_INET, &four.sin_addr, host, sizeof(host))
                               : inet_ntop(AF_INET6, &six.sin6_addr, host, sizeof(host));
}

std::string Address::name() const
{
    return text(family() == AF_INET ? "%s:%u" : "[%s]:%u", host_name().c_str(), port());
}

} // namespace zwarp
