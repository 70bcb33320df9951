// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// ZWARP_TRANSPORT: the kind of adapter that programs see.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

// `ib` is an iWARP device in all but its type, for programs that refuse iWARP by name.
enum class Transport { iwarp, ib, roce };

// Null means unset. A value that makes no sense is reported on stderr and ignored.
Transport choose_transport(const char *setting, Transport usual);

inline ibv_node_type node_type_of(Transport transport)
{
    return transport == Transport::iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
}

} // namespace zwarp
