// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// ZWARP_TRANSPORT, for programs that refuse an iWARP device by name.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

// The node type, and with it the transport, that the variable's value asks for.
// Null means unset. A value that makes no sense is reported on stderr and ignored.
ibv_node_type choose_node_type(const char *setting);

} // namespace zwarp
