// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Addresses, and the calls on sockets that several parts make.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <optional>
#include <string>
#include <utility>

#include "lib/core.h"
#include "userspace/sched/epoll.h"

inline bool operator==(const zw_gid &one, const zw_gid &other)
{
    return zw_gid_equal(&one, &other);
}

namespace zwarp::user {

// From any of the 16-byte forms of a GID.
inline zw_gid gid_from(const void *bytes)
{
    zw_gid gid;

    memcpy(&gid, bytes, sizeof(gid));
    return gid;
}

zw_gid gid_of(in_addr address);
bool is_ipv4(const zw_gid &gid);
std::string name_of(const zw_gid &gid);

union Address {
    Address() : storage{} {}
    // Refuses what is not IP. A mapped IPv4 address becomes a plain one.
    explicit Address(const sockaddr *address);
    Address(const zw_gid &gid, uint16_t port, int interface);

    [[nodiscard]] int family() const { return any.sa_family; }
    [[nodiscard]] socklen_t size() const { return family() == AF_INET ? sizeof(four) : sizeof(six); }
    // Both families keep it in the same place.
    [[nodiscard]] uint16_t port() const { return ntohs(four.sin_port); }
    void set_port(uint16_t port) { four.sin_port = htons(port); }
    [[nodiscard]] zw_gid gid() const;
    [[nodiscard]] bool is_wildcard() const;
    [[nodiscard]] bool is_loopback() const;
    [[nodiscard]] std::string name() const;

    sockaddr any;
    sockaddr_in four;
    sockaddr_in6 six;
    sockaddr_storage storage;
};

// Where a socket listens.
struct BindAddress {
    Address address;
    int interface = 0;
    std::optional<bool> one_family;
};

// Never blocks.
class Socket : public Descriptor {
public:
    using Descriptor::Descriptor;
    Socket(int family, int type);

    // One that serves both families, if the host has both.
    static Socket for_any_address(int type);

    void set(int level, int name, int value) const;
    void set_reuse(bool reuse) const { set(SOL_SOCKET, SO_REUSEADDR, reuse ? 1 : 0); }
    void set_traffic_class(uint8_t traffic_class) const;
    // 0 binds it to none. Returns false, and says why, if the kernel refuses.
    bool bind_interface(int index) const; // NOLINT(modernize-use-nodiscard)
    // These two return 0 or an errno value.
    [[nodiscard]] int bind(const Address &address) const;
    [[nodiscard]] int bind_any(uint16_t port) const;
    [[nodiscard]] Address local() const;
    // The index of the one that it is bound to, or 0.
    [[nodiscard]] int interface() const;
    // Bytes that the peer's TCP has not acknowledged; INT_MAX if the socket has gone.
    [[nodiscard]] int unacknowledged() const;
    [[nodiscard]] zw_tcp_status status() const;
};

} // namespace zwarp::user
