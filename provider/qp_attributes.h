// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Reading and changing a QP's state and attributes. The module keeps and checks them.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

int modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask);
int query_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *init_attr);
int query_qp_data_in_order(ibv_qp *qp, ibv_wr_opcode opcode, uint32_t flags);

} // namespace zwarp
