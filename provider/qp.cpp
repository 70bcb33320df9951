// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Queue pairs: their life, their attributes, and posting.
#include <infiniband/verbs.h>

#include <atomic>
#include <cstring>
#include <memory>

#include "lib/ring/extended_qp.h"
#include "lib/ring/qp_completions.h"
#include "lib/verbs/object.h"
#include "provider/command.h"
#include "provider/context.h"
#include "provider/private_abi.h"
#include "provider/verbs.h"

namespace zwarp {
namespace {

struct Qp : LibraryQp, Object {
    // An ibv_qp is the first member of an ibv_qp_ex.
    static Qp &from(ibv_qp *qp) { return *static_cast<Qp *>(reinterpret_cast<ibv_qp_ex *>(qp)); }

    void ring_doorbell() const { zwarp::ring_doorbell(qp_base.context, ZW_DOORBELL_QP, qp_base.qp_num); }

    SendRing send_ring;
    Mapping send_mapping;
    // Unused with an SRQ, and on XRC.
    RecvRing recv_ring;
    Mapping recv_mapping;
    QpCompletions completions;
    // The one attribute that uverbs can set but not report.
    std::atomic<uint32_t> rate_limit;
    // The kernel has the destination GID in its other form.
    std::atomic<bool> converted;
};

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

// The domain is the handle of its PD, or of an XRC target's domain.
int create_in_kernel(ibv_qp &qp, uint32_t domain, const ibv_qp_init_attr &attr, ibv_qp_cap &granted,
                     zw_qp_resp &rings)
{
    ib_uverbs_create_qp request{};
    ib_uverbs_create_qp_resp response{};

    // Events carry this back, and the library takes it for the ibv_qp.
    request.user_handle = reinterpret_cast<uintptr_t>(&qp);
    request.pd_handle = domain;
    request.send_cq_handle = attr.send_cq != nullptr ? attr.send_cq->handle : 0;
    request.recv_cq_handle = attr.recv_cq != nullptr ? attr.recv_cq->handle : 0;
    request.max_send_wr = attr.cap.max_send_wr;
    request.max_send_sge = attr.cap.max_send_sge;
    request.max_inline_data = attr.cap.max_inline_data;
    request.sq_sig_all = attr.sq_sig_all != 0 ? 1 : 0;
    request.qp_type = static_cast<uint8_t>(attr.qp_type);
    if (attr.srq != nullptr) {
        request.is_srq = 1;
        request.srq_handle = attr.srq->handle;
    } else {
        request.max_recv_wr = attr.cap.max_recv_wr;
        request.max_recv_sge = attr.cap.max_recv_sge;
    }
    if (const int error = execute(qp.context, {IB_USER_VERBS_CMD_CREATE_QP, &request, &response, {}, &rings}))
        return error;

    qp.handle = response.qp_handle;
    qp.qp_num = response.qpn;
    granted = read_capabilities(response);
    return 0;
}

int destroy_in_kernel(const ibv_qp &qp, ib_uverbs_destroy_qp_resp &response)
{
    ib_uverbs_destroy_qp request{};

    request.qp_handle = qp.handle;
    return execute_destroy(qp.context, {IB_USER_VERBS_CMD_DESTROY_QP, &request, &response});
}

int map_rings(Qp &qp, const ibv_qp_cap &granted, const zw_qp_resp &rings)
{
    const ibv_qp &base = qp.qp_base;
    const SendFormat send{
        .max_sge = granted.max_send_sge, .max_inline = granted.max_inline_data, .type = base.qp_type};
    const RecvFormat recv{.max_sge = granted.max_recv_sge};

    if (const int error = qp.send_mapping.map(base.context, rings.send, send.entry_size()))
        return error;
    qp.send_ring.attach(qp.send_mapping.ring(), send);
    if (base.srq != nullptr || is_xrc(base.qp_type))
        return 0;

    if (const int error = qp.recv_mapping.map(base.context, rings.recv, recv.entry_size()))
        return error;
    qp.recv_ring.attach(qp.recv_mapping.ring(), recv);
    return 0;
}

// Copies the fields that the library and the kernel name alike, in either direction.
void copy_settings(auto &to, const auto &from)
{
    to.qp_state = static_cast<decltype(to.qp_state)>(from.qp_state);
    to.cur_qp_state = static_cast<decltype(to.cur_qp_state)>(from.cur_qp_state);
    to.path_mtu = static_cast<decltype(to.path_mtu)>(from.path_mtu);
    to.path_mig_state = static_cast<decltype(to.path_mig_state)>(from.path_mig_state);
    to.qkey = from.qkey;
    to.rq_psn = from.rq_psn;
    to.sq_psn = from.sq_psn;
    to.dest_qp_num = from.dest_qp_num;
    to.qp_access_flags = from.qp_access_flags;
    to.pkey_index = from.pkey_index;
    to.alt_pkey_index = from.alt_pkey_index;
    to.max_rd_atomic = from.max_rd_atomic;
    to.max_dest_rd_atomic = from.max_dest_rd_atomic;
    to.min_rnr_timer = from.min_rnr_timer;
    to.port_num = from.port_num;
    to.timeout = from.timeout;
    to.retry_cnt = from.retry_cnt;
    to.rnr_retry = from.rnr_retry;
    to.alt_port_num = from.alt_port_num;
    to.alt_timeout = from.alt_timeout;
}

ib_uverbs_qp_dest to_kernel(const ibv_ah_attr &address)
{
    ib_uverbs_qp_dest destination{};

    copy_destination(destination.dgid, address.grh);
    copy_route(destination, address.grh);
    copy_link(destination, address);
    return destination;
}

ibv_ah_attr from_kernel(const ib_uverbs_qp_dest &destination)
{
    ibv_ah_attr address{};

    std::memcpy(address.grh.dgid.raw, destination.dgid, sizeof(destination.dgid));
    copy_route(address.grh, destination);
    copy_link(address, destination);
    return address;
}

ibv_qp *create_target(ibv_xrcd *xrcd, ibv_qp_init_attr_ex &wanted)
{
    const ibv_qp_init_attr attr = without_unused_queues(basic_part(wanted));
    zw_qp_resp no_rings{};
    auto qp = std::make_unique<Qp>();

    if (!qp)
        return no_object(ENOMEM);
    describe(qp->qp_base, xrcd->context, nullptr, attr);
    if (const int error = create_in_kernel(qp->qp_base, handle_of(xrcd), attr, wanted.cap, no_rings))
        return no_object(error);
    return &qp.release()->qp_base;
}

} // namespace

ibv_qp *create_qp(ibv_pd *pd, ibv_qp_init_attr *wanted)
{
    const ibv_qp_init_attr attr = without_unused_queues(*wanted);
    ibv_qp_cap granted{};
    zw_qp_resp rings{};

    if (operations_of(attr.qp_type) == 0)
        return no_object(is_xrc(attr.qp_type) ? EINVAL : EOPNOTSUPP);
    if (!names_queues_of(pd->context, attr))
        return no_object(EINVAL);

    auto qp = std::make_unique<Qp>();
    if (!qp)
        return no_object(ENOMEM);

    describe(qp->qp_base, pd->context, pd, attr);
    if (const int error = create_in_kernel(qp->qp_base, pd->handle, attr, granted, rings))
        return no_object(error);
    if (const int error = map_rings(*qp, granted, rings)) {
        ib_uverbs_destroy_qp_resp no_events{};

        destroy_in_kernel(qp->qp_base, no_events);
        return no_object(error);
    }
    qp->completions.attach(qp->qp_base.qp_num, qp->send_ring, ring_of(attr.send_cq),
                           attr.srq != nullptr ? ring_of(attr.srq) : qp->recv_ring,
                           ring_of(attr.recv_cq != nullptr ? attr.recv_cq : attr.send_cq));
    wanted->cap = granted;
    return &qp.release()->qp_base;
}

ibv_qp *create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr)
{
    const bool extended = (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
    ibv_qp_init_attr basic = basic_part(*attr);

    if (!is_supported(*attr) || (extended && (attr->send_ops_flags & IBV_QP_EX_WITH_ATOMIC_WRITE) != 0 &&
                                 !has_room_for_atomic_write()))
        return no_object(EOPNOTSUPP);
    if (!names_domain_of(context, *attr))
        return no_object(EINVAL);
    if (attr->qp_type == IBV_QPT_XRC_RECV)
        return create_target(attr->xrcd, *attr);

    ibv_qp *qp = create_qp(attr->pd, &basic);
    if (qp == nullptr)
        return nullptr;

    attr->cap = basic.cap;
    if (extended) {
        ExtendedQp<Qp>::install(Qp::from(qp), attr->send_ops_flags);
        mark_extended(Qp::from(qp));
    }
    return qp;
}

ibv_qp *open_qp(ibv_context *context, ibv_qp_open_attr *attr)
{
    ib_uverbs_open_qp request{};
    ib_uverbs_create_qp_resp response{};

    if (const int error = check(context, *attr))
        return no_object(error);

    auto qp = std::make_unique<Qp>();
    if (!qp)
        return no_object(ENOMEM);

    describe(qp->qp_base, context, nullptr, basic_part(*attr));
    request.user_handle = reinterpret_cast<uintptr_t>(&qp->qp_base);
    request.pd_handle = handle_of(attr->xrcd);
    request.qpn = attr->qp_num;
    request.qp_type = static_cast<uint8_t>(attr->qp_type);
    if (const int error = execute(context, {IB_USER_VERBS_CMD_OPEN_QP, &request, &response}))
        return no_object(error);

    qp->qp_base.handle = response.qp_handle;
    qp->qp_base.qp_num = response.qpn;
    return &qp.release()->qp_base;
}

int destroy_qp(ibv_qp *qp)
{
    ib_uverbs_destroy_qp_resp response{};

    if (const int error = destroy_in_kernel(*qp, response))
        return error;

    Qp::from(qp).completions.discard();
    Qp::from(qp).completions.detach();
    await_acknowledgements(*qp, qp->events_completed, response.events_reported);
    delete &Qp::from(qp);
    return 0;
}

int modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask)
{
    const bool sets_rate = (mask & IBV_QP_RATE_LIMIT) != 0;
    ib_uverbs_ex_modify_qp request{};
    ib_uverbs_ex_modify_qp_resp response{};

    // The kernel ignores the fields that the mask does not select.
    request.base.qp_handle = qp->handle;
    request.base.attr_mask = static_cast<uint32_t>(mask);
    request.base.dest = to_kernel(attr->ah_attr);
    request.base.alt_dest = to_kernel(attr->alt_ah_attr);
    request.base.en_sqd_async_notify = attr->en_sqd_async_notify;
    copy_settings(request.base, *attr);
    request.rate_limit = sets_rate ? attr->rate_limit : 0;
    if (const int error =
            execute(qp->context, {extended(IB_USER_VERBS_EX_CMD_MODIFY_QP), &request, &response}))
        return error;

    const bool resets = (mask & IBV_QP_STATE) != 0 && attr->qp_state == IBV_QPS_RESET;

    if (sets_rate || resets)
        Qp::from(qp).rate_limit = request.rate_limit;
    if ((mask & IBV_QP_AV) != 0)
        Qp::from(qp).converted = mixes_forms(attr->ah_attr.grh);
    if (resets)
        Qp::from(qp).completions.reset();
    return 0;
}

int limit_qp_rate(ibv_qp *qp, ibv_qp_rate_limit_attr *attr)
{
    return modify_qp_rate_limit<modify_qp>(qp, attr);
}

int query_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *init_attr)
{
    ib_uverbs_query_qp request{};
    ib_uverbs_query_qp_resp response{};

    request.qp_handle = qp->handle;
    request.attr_mask = static_cast<uint32_t>(mask);
    if (const int error = execute(qp->context, {IB_USER_VERBS_CMD_QUERY_QP, &request, &response}))
        return error;

    *attr = {};
    attr->cap = read_capabilities(response);
    attr->ah_attr = from_kernel(response.dest);
    if (Qp::from(qp).converted)
        attr->ah_attr.grh.dgid = other_form(attr->ah_attr.grh.dgid);
    attr->alt_ah_attr = from_kernel(response.alt_dest);
    attr->sq_draining = response.sq_draining;
    attr->rate_limit = Qp::from(qp).rate_limit;
    copy_settings(*attr, response);

    *init_attr = {
        .qp_context = qp->qp_context,
        .send_cq = qp->send_cq,
        .recv_cq = qp->recv_cq,
        .srq = qp->srq,
        .cap = attr->cap,
        .qp_type = qp->qp_type,
        .sq_sig_all = response.sq_sig_all,
    };
    return 0;
}

// Only a message's last bytes are ordered. The copy of the rest may store in any order.
int query_qp_data_in_order(ibv_qp * /*qp*/, ibv_wr_opcode /*opcode*/, uint32_t /*flags*/)
{
    return 0;
}

[[gnu::flatten]] int post_send(ibv_qp *qp, ibv_send_wr *requests, ibv_send_wr **bad)
{
    Qp &ours = Qp::from(qp);

    if (qp->qp_type == IBV_QPT_XRC_RECV) [[unlikely]] {
        *bad = requests;
        return EINVAL;
    }
    return ours.send_ring.post(requests, bad, [&ours] { ours.ring_doorbell(); });
}

[[gnu::flatten]] int post_recv(ibv_qp *qp, ibv_recv_wr *requests, ibv_recv_wr **bad)
{
    Qp &ours = Qp::from(qp);

    if (qp->srq != nullptr || is_xrc(qp->qp_type)) [[unlikely]] {
        *bad = requests;
        return EINVAL;
    }
    return ours.recv_ring.post(requests, bad, [&ours] { ours.ring_doorbell(); });
}

int bind_mw(ibv_qp *qp, ibv_mw *mw, ibv_mw_bind *how)
{
    Qp &ours = Qp::from(qp);

    if (qp->qp_type == IBV_QPT_XRC_RECV)
        return EINVAL;
    return ours.send_ring.bind(*mw, *how, [&ours] { ours.ring_doorbell(); });
}

} // namespace zwarp
