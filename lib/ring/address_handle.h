// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <infiniband/verbs.h>

#include <cstring>

#include "uapi/zwarp_abi.h"

namespace zwarp {

// What an ibv_ah in a work request points at. Each datagram's entry gets a copy of the address.
struct AddressHandle : ibv_ah {
    zw_address address;
};

inline zw_address address_of(const ibv_global_route &route)
{
    zw_address address{};

    std::memcpy(address.gid, route.dgid.raw, sizeof(address.gid));
    address.source_index = route.sgid_index;
    address.traffic_class = route.traffic_class;
    address.hop_limit = route.hop_limit;
    return address;
}

} // namespace zwarp
