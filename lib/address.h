// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An IPv4 or IPv6 address with its port.
#pragma once

#include <netinet/in.h>

#include <string>

namespace zwarp {

union Address {
    Address() : six{} {}
    // In these two an IPv4-mapped address becomes an IPv4 one. Any but an IP address gives no family.
    explicit Address(const sockaddr *address);
    // The interface counts only for a link-local address.
    Address(const in6_addr &host, uint16_t port, int interface = 0);

    // These have no family if the socket has no such address.
    static Address local(int fd);
    static Address remote(int fd);

    [[nodiscard]] int family() const { return any.sa_family; }
    [[nodiscard]] bool is_known() const { return family() != AF_UNSPEC; }
    [[nodiscard]] socklen_t size() const { return family() == AF_INET ? sizeof(four) : sizeof(six); }
    // Both families keep it in the same place.
    [[nodiscard]] uint16_t port() const { return ntohs(four.sin_port); }
    void set_port(uint16_t port) { four.sin_port = htons(port); }
    [[nodiscard]] Address with_port(uint16_t port) const;
    // IPv4-mapped, if it is an IPv4 address.
    [[nodiscard]] in6_addr host() const;
    [[nodiscard]] bool has_host(const in6_addr &other, unsigned bits = 128) const;
    [[nodiscard]] bool is_wildcard() const;
    [[nodiscard]] bool is_loopback() const;
    [[nodiscard]] bool is_link_local() const;
    // Without and with the port.
    [[nodiscard]] std::string host_name() const;
    [[nodiscard]] std::string name() const;

    sockaddr any;
    sockaddr_in four;
    sockaddr_in6 six;
};

} // namespace zwarp
