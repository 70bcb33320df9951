// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An IPv4 or IPv6 address with its port.
#pragma once

#include <netinet/in.h>

#include <string>

namespace zwarp::sockets {

union Address {
    Address() : six{} {}
    // An IPv4-mapped address becomes an IPv4 one.
    explicit Address(const sockaddr *address);

    // These have no family if the socket has no such address.
    static Address local(int fd);
    static Address remote(int fd);

    [[nodiscard]] bool is_known() const { return any.sa_family != AF_UNSPEC; }
    [[nodiscard]] socklen_t size() const { return any.sa_family == AF_INET ? sizeof(four) : sizeof(six); }
    [[nodiscard]] uint16_t port() const { return ntohs(four.sin_port); }
    [[nodiscard]] Address with_port(uint16_t port) const;
    // IPv4-mapped, if it is an IPv4 address.
    [[nodiscard]] in6_addr host() const;
    [[nodiscard]] bool has_host(const in6_addr &other, unsigned bits = 128) const;
    [[nodiscard]] std::string name() const;

    sockaddr any;
    sockaddr_in four;
    sockaddr_in6 six;
};

} // namespace zwarp::sockets
