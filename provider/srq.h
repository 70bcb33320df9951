// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Shared receive queues.
#pragma once

#include <infiniband/verbs.h>

#include "lib/ring/work_ring.h"

namespace zwarp {

ibv_srq *create_srq(ibv_pd *pd, ibv_srq_init_attr *attr);
ibv_srq *create_srq_ex(ibv_context *context, ibv_srq_init_attr_ex *attr);
int modify_srq(ibv_srq *srq, ibv_srq_attr *attr, int mask);
int query_srq(ibv_srq *srq, ibv_srq_attr *attr);
int post_srq_recv(ibv_srq *srq, ibv_recv_wr *requests, ibv_recv_wr **bad);
int destroy_srq(ibv_srq *srq);

RecvRing &ring_of(ibv_srq *srq);

} // namespace zwarp
