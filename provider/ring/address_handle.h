// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <infiniband/verbs.h>

#include "uapi/zwarp_abi.h"

namespace zwarp {

// What an ibv_ah in a work request points at. Each datagram's entry gets a copy of the address.
struct AddressHandle : ibv_ah {
    zw_address address;
};

} // namespace zwarp
