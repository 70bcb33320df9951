// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/verbs/gid.h"

#include <bit>

#include "lib/core.h"

namespace zwarp {

bool mixes_forms(const ibv_global_route &route)
{
    const auto gid = std::bit_cast<zw_gid>(route.dgid);

    if (route.sgid_index != 0)
        return zw_gid_is_isatap(&gid);
    return zw_gid_is_ipv4(&gid) && !zw_gid_is_multicast(&gid);
}

ibv_gid other_form(const ibv_gid &gid)
{
    const auto ours = std::bit_cast<zw_gid>(gid);

    return std::bit_cast<ibv_gid>(zw_gid_is_ipv4(&ours) ? zw_gid_to_isatap(ours) : zw_gid_from_isatap(ours));
}

} // namespace zwarp
