// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The network interfaces of the process's namespace.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "userspace/net/sock.h"

namespace zwarp::user {

struct Interface {
    [[nodiscard]] bool has_address(const zw_gid &address) const;

    std::string name;
    int index = 0;
    int vrf = 0; // the index of its VRF, if it has one
    bool up = false;
    bool active = false; // it is up, and has a carrier
    bool loopback = false;
    int mtu = 0;
    std::array<uint8_t, 6> hardware{};
    std::vector<zw_gid> addresses;
    zw_gid_table gids{};
};

std::vector<Interface> scan_interfaces();
// Where an IPv4 route is missing or prohibited, a bound socket takes its peer to be on the link.
// This returns the errno value that an unbound socket would get, or 0.
int route_error(const Address &from, const Address &to, int vrf);
// Policy routing can send packets over the wire even to an address of this host.
bool stays_within_host(const Address &from, const Address &to, int vrf);

} // namespace zwarp::user
