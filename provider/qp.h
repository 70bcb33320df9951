// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Queue pairs, from creation to destruction.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>

#include "lib/ring/qp_completions.h"
#include "lib/verbs/object.h"
#include "provider/context.h"
#include "provider/mapping.h"
#include "provider/private_abi.h"

namespace zwarp {

struct Qp : LibraryQp, Object {
    // An ibv_qp is the first member of an ibv_qp_ex.
    static Qp &from(ibv_qp *qp) { return *static_cast<Qp *>(reinterpret_cast<ibv_qp_ex *>(qp)); }

    void ring_doorbell() const { zwarp::ring_doorbell(qp_base.context, ZW_DOORBELL_QP, qp_base.qp_num); }

    SendRing send_ring;
    Mapping send_mapping;
    // Unused with an SRQ.
    RecvRing recv_ring;
    Mapping recv_mapping;
    QpCompletions completions;
    // The one attribute that uverbs can set but not report.
    std::atomic<uint32_t> rate_limit;
};

ibv_qp *create_qp(ibv_pd *pd, ibv_qp_init_attr *attr);
ibv_qp *create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr);
int destroy_qp(ibv_qp *qp);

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
