// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the provider and the user-level engine offer alike, whoever does the work behind it.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "lib/ring/clock.h"
#include "lib/ring/extended_cq.h"
#include "lib/ring/work_format.h"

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

// TCP chooses the size of packets and bursts, so those two hints are ignored.
template <auto modify_qp>
int modify_qp_rate_limit(ibv_qp *qp, ibv_qp_rate_limit_attr *attr)
{
    ibv_qp_attr change{};

    change.rate_limit = attr->rate_limit;
    return attr->comp_mask != 0 ? EINVAL : modify_qp(qp, &change, IBV_QP_RATE_LIMIT);
}

// Another context's handle could name an unrelated object of this one.
template <typename Member>
bool belongs_to(const ibv_context *context, const Member *member)
{
    return member != nullptr && member->context == context;
}

inline bool is_xrc(const ibv_srq_init_attr_ex &attr)
{
    return (attr.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && attr.srq_type == IBV_SRQT_XRC;
}

// An XRC SRQ also has a CQ.
inline bool names_domains_of(const ibv_context *context, const ibv_srq_init_attr_ex &attr)
{
    constexpr uint32_t for_xrc = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;

    return (attr.comp_mask & IBV_SRQ_INIT_ATTR_PD) != 0 && belongs_to(context, attr.pd) &&
           (!is_xrc(attr) || ((attr.comp_mask & for_xrc) == for_xrc && belongs_to(context, attr.xrcd) &&
                              belongs_to(context, attr.cq)));
}

inline bool names_domain_of(const ibv_context *context, const ibv_qp_init_attr_ex &attr)
{
    if (attr.qp_type == IBV_QPT_XRC_RECV)
        return (attr.comp_mask & IBV_QP_INIT_ATTR_XRCD) != 0 && belongs_to(context, attr.xrcd);
    return (attr.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 && belongs_to(context, attr.pd);
}

// Each of these returns 0 or an errno value.
inline int check(const ibv_xrcd_init_attr &attr)
{
    constexpr uint32_t needed = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;

    if ((attr.comp_mask & ~needed) != 0)
        return EOPNOTSUPP;
    return attr.comp_mask == needed ? 0 : EINVAL;
}

inline int check(const ibv_context *context, const ibv_qp_open_attr &attr)
{
    constexpr uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;

    if (attr.comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
        return EOPNOTSUPP;
    return (attr.comp_mask & needed) == needed && belongs_to(context, attr.xrcd) &&
                   attr.qp_type == IBV_QPT_XRC_RECV
               ? 0
               : EINVAL;
}

// An XRC QP has no use for some queues, and programs leave anything there.
inline ibv_qp_init_attr without_unused_queues(ibv_qp_init_attr attr)
{
    if (attr.qp_type == IBV_QPT_XRC_RECV)
        return {.qp_context = attr.qp_context,
                .send_cq = nullptr,
                .recv_cq = nullptr,
                .srq = nullptr,
                .cap = {},
                .qp_type = attr.qp_type,
                .sq_sig_all = 0};
    if (attr.qp_type == IBV_QPT_XRC_SEND) {
        attr.recv_cq = nullptr;
        attr.srq = nullptr;
    }
    if (attr.qp_type == IBV_QPT_XRC_SEND || attr.srq != nullptr)
        attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
    return attr;
}

inline bool names_queues_of(const ibv_context *context, const ibv_qp_init_attr &attr)
{
    return belongs_to(context, attr.send_cq) &&
           (attr.qp_type == IBV_QPT_XRC_SEND || belongs_to(context, attr.recv_cq)) &&
           (attr.srq == nullptr || belongs_to(context, attr.srq));
}

inline bool is_supported(const ibv_cq_init_attr_ex &attr)
{
    // Taking locks that the program does not need breaks no promise.
    constexpr uint32_t known_flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
    // A parent domain's allocators have no say in a ring.
    constexpr uint32_t known_fields = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD;
    const uint32_t flags = (attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attr.flags : 0;

    return (attr.wc_flags & ~ExtendedCq::readable_fields) == 0 && (attr.comp_mask & ~known_fields) == 0 &&
           (flags & ~known_flags) == 0;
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
    return attr.comp_mask < IBV_SRQ_INIT_ATTR_RESERVED && ((attr.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0 ||
                                                           attr.srq_type == IBV_SRQT_BASIC || is_xrc(attr));
}

// An extension that is named but asks for nothing is accepted.
inline bool is_supported(const ibv_qp_init_attr_ex &attr)
{
    constexpr uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                               IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    const auto names = [&attr](uint32_t field) { return (attr.comp_mask & field) != 0; };
    const uint64_t operations = send_ops_flags_of(attr.qp_type);

    // A program may give all its QPs the same operations.
    if (attr.qp_type == IBV_QPT_XRC_RECV)
        return !names(~known) && !(names(IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr.create_flags != 0);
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

inline ibv_qp_init_attr basic_part(const ibv_qp_open_attr &attr)
{
    ibv_qp_init_attr basic{};

    basic.qp_context = (attr.comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0 ? attr.qp_context : nullptr;
    basic.qp_type = attr.qp_type;
    return basic;
}

// The library leaves all of an ibv_qp to its provider. An XRC target has no PD.
inline void describe(ibv_qp &qp, ibv_context *context, ibv_pd *pd, const ibv_qp_init_attr &attr)
{
    qp.context = context;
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
