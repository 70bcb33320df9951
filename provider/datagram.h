// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What only UD needs: address handles and multicast groups.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

ibv_ah *create_ah(ibv_pd *pd, ibv_ah_attr *attr);
int destroy_ah(ibv_ah *ah);
int attach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid);
int detach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid);

} // namespace zwarp
