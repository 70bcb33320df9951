// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Queue pairs: their life, and posting to them.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

ibv_qp *create_qp(ibv_pd *pd, ibv_qp_init_attr *attr);
int post_send(ibv_qp *qp, ibv_send_wr *requests, ibv_send_wr **bad);
int post_recv(ibv_qp *qp, ibv_recv_wr *requests, ibv_recv_wr **bad);
int destroy_qp(ibv_qp *qp);

// For a QP that can complete nothing more: takes what it did complete out of its CQs.
void discard_completions(const ibv_qp *qp);

// The kernel's answers to create and to query name these alike.
template <typename Response>
ibv_qp_cap read_capabilities(const Response &response)
{
    return {
        .max_send_wr = response.max_send_wr,
        .max_recv_wr = response.max_recv_wr,
        .max_send_sge = response.max_send_sge,
        .max_recv_sge = response.max_recv_sge,
        .max_inline_data = response.max_inline_data,
    };
}

} // namespace zwarp
