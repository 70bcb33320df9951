// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// GIDs as addresses, and the calls on sockets that several parts make.
#pragma once

#include <bit>
#include <optional>
#include <utility>

#include "lib/address.h"
#include "lib/core.h"
#include "lib/fd.h"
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

inline zw_gid gid_of(const Address &address)
{
    return std::bit_cast<zw_gid>(address.host());
}

inline Address to_address(const zw_gid &gid, uint16_t port = 0, int interface = 0)
{
    return {std::bit_cast<in6_addr>(gid), port, interface};
}

zw_gid gid_of(in_addr address);
// Refuses what a program passes unless it is an IP address.
Address checked_address(const sockaddr *address);

// For that many QPs or ids. Each takes a descriptor or two, and programs expect it to take none.
void allow_descriptors_for(size_t count);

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

    void set(int level, int name, int value) const { set_socket_option(fd(), level, name, value); }
    void set_reuse(bool reuse) const { set(SOL_SOCKET, SO_REUSEADDR, reuse ? 1 : 0); }
    void set_one_family(std::optional<bool> wanted) const;
    void set_traffic_class(uint8_t traffic_class) const;
    void set_keepalive(const zw_keepalive &keepalive, bool on) const;
    // 0 binds it to none. Returns false, and says why, if the kernel refuses.
    bool bind_interface(int index) const; // NOLINT(modernize-use-nodiscard)
    void bind(const Address &address) const { checked(::bind(fd(), &address.any, address.size())); }
    // These two return 0 or an errno value.
    [[nodiscard]] int try_bind(const Address &address) const;
    [[nodiscard]] int bind_any(uint16_t port) const { return try_bind(local().with_port(port)); }
    [[nodiscard]] Address local() const { return Address::local(fd()); }
    // The index of the one that it is bound to, or 0.
    [[nodiscard]] int interface() const { return socket_option<int>(fd(), SOL_SOCKET, SO_BINDTOIFINDEX); }
    // Bytes that the peer's TCP has not acknowledged; INT_MAX if the socket has gone.
    [[nodiscard]] int unacknowledged() const;
    [[nodiscard]] zw_tcp_status status() const;
};

} // namespace zwarp::user
