// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The two forms of a unicast IPv4 GID; see core/gid.h.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

// Whether the destination is in the other form than the source, as when one end is a RoCE link
// and both pass GID 0. The kernel would find no route between the two.
bool mixes_forms(const ibv_global_route &route);
ibv_gid other_form(const ibv_gid &gid);

} // namespace zwarp
