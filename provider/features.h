// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the provider and the user-level engine offer alike, whoever does the work behind it.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "provider/ring/clock.h"
#include "provider/ring/operations.h"

namespace zwarp {

// TCP paces at any rate.
constexpr ibv_packet_pacing_caps pacing_caps{
    .qp_rate_limit_min = 1,
    .qp_rate_limit_max = UINT32_MAX,
    .supported_qpts = 1U << IBV_QPT_RC | 1U << IBV_QPT_UC,
};

// The caller's structure may be from an older or a newer header than ours.
template <typename Attributes>
void give_sized(void *to, size_t size, const Attributes &known)
{
    std::memset(to, 0, size);
    std::memcpy(to, &known, std::min(size, sizeof(known)));
}

inline int query_rt_values(ibv_context * /*context*/, ibv_values_ex *values)
{
    if (values->comp_mask >= IBV_VALUES_MASK_RESERVED)
        return EINVAL;
    if (values->comp_mask != 0)
        values->raw_clock = raw_clock();
    return 0;
}

inline bool is_supported(const ibv_parent_domain_init_attr &attr)
{
    constexpr uint32_t known =
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;

    return (attr.comp_mask & ~known) == 0 && attr.td == nullptr;
}

// The known fields that are ignored here belong to the other types.
inline bool is_supported(const ibv_srq_init_attr_ex &attr)
{
    return attr.comp_mask < IBV_SRQ_INIT_ATTR_RESERVED &&
           ((attr.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0 || attr.srq_type == IBV_SRQT_BASIC);
}

// An extension that is named but asks for nothing is accepted.
inline bool is_supported(const ibv_qp_init_attr_ex &attr)
{
    constexpr uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                               IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    const auto names = [&attr](uint32_t field) { return (attr.comp_mask & field) != 0; };
    const uint64_t operations = operations_of(attr.qp_type);

    return operations != 0 && !names(~known) &&
           !(names(IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr.create_flags != 0) &&
           !(names(IBV_QP_INIT_ATTR_MAX_TSO_HEADER) && attr.max_tso_header != 0) &&
           !(names(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) && (attr.send_ops_flags & ~operations) != 0);
}

inline ibv_qp_init_attr basic_part(const ibv_qp_init_attr_ex &attr)
{
    return {
        .qp_context = attr.qp_context,
        .send_cq = attr.send_cq,
        .recv_cq = attr.recv_cq,
        .srq = attr.srq,
        .cap = attr.cap,
        .qp_type = attr.qp_type,
        .sq_sig_all = attr.sq_sig_all,
    };
}

// The library leaves all of an ibv_qp to its provider.
inline void describe(ibv_qp &qp, ibv_pd *pd, const ibv_qp_init_attr &attr)
{
    qp.context = pd->context;
    qp.qp_context = attr.qp_context;
    qp.pd = pd;
    qp.send_cq = attr.send_cq;
    qp.recv_cq = attr.recv_cq;
    qp.srq = attr.srq;
    // Only a record of the last modify or query. Programs expect this of every device, iWARP too.
    qp.state = IBV_QPS_RESET;
    qp.qp_type = attr.qp_type;
    pthread_mutex_init(&qp.mutex, nullptr);
    pthread_cond_init(&qp.cond, nullptr);
}

// The library does this after ibv_create_srq, but not after ibv_create_srq_ex.
inline void describe(ibv_srq &srq, ibv_pd *pd, void *srq_context)
{
    srq.context = pd->context;
    srq.srq_context = srq_context;
    srq.pd = pd;
    pthread_mutex_init(&srq.mutex, nullptr);
    pthread_cond_init(&srq.cond, nullptr);
}

} // namespace zwarp
