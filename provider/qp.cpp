// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/qp.h"

#include <memory>

#include "lib/verbs/features.h"
#include "provider/command.h"
#include "provider/cq.h"
#include "provider/posting.h"
#include "provider/srq.h"

namespace zwarp {
namespace {

int create_in_kernel(ibv_qp &qp, const ibv_qp_init_attr &attr, ibv_qp_cap &granted, zw_qp_resp &rings)
{
    ib_uverbs_create_qp request{};
    ib_uverbs_create_qp_resp response{};

    // Events carry this back, and the library takes it for the ibv_qp.
    request.user_handle = reinterpret_cast<uintptr_t>(&qp);
    request.pd_handle = qp.pd->handle;
    request.send_cq_handle = attr.send_cq->handle;
    request.recv_cq_handle = attr.recv_cq->handle;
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
    if (base.srq != nullptr)
        return 0;

    if (const int error = qp.recv_mapping.map(base.context, rings.recv, recv.entry_size()))
        return error;
    qp.recv_ring.attach(qp.recv_mapping.ring(), recv);
    return 0;
}

} // namespace

ibv_qp *create_qp(ibv_pd *pd, ibv_qp_init_attr *attr)
{
    ibv_qp_cap granted{};
    zw_qp_resp rings{};

    if (operations_of(attr->qp_type) == 0)
        return no_object(EOPNOTSUPP);
    if (!names_queues_of(pd->context, *attr))
        return no_object(EINVAL);

    auto qp = std::make_unique<Qp>();
    if (!qp)
        return no_object(ENOMEM);

    describe(qp->qp_base, pd, *attr);
    if (const int error = create_in_kernel(qp->qp_base, *attr, granted, rings))
        return no_object(error);
    if (const int error = map_rings(*qp, granted, rings)) {
        ib_uverbs_destroy_qp_resp no_events{};

        destroy_in_kernel(qp->qp_base, no_events);
        return no_object(error);
    }
    qp->completions.attach(qp->qp_base.qp_num, qp->send_ring, ring_of(attr->send_cq),
                           attr->srq != nullptr ? ring_of(attr->srq) : qp->recv_ring, ring_of(attr->recv_cq));
    attr->cap = granted;
    return &qp.release()->qp_base;
}

ibv_qp *create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr)
{
    ibv_qp_init_attr basic = basic_part(*attr);

    if (!is_supported(*attr))
        return no_object(EOPNOTSUPP);
    if (!names_pd_of(context, *attr))
        return no_object(EINVAL);

    ibv_qp *qp = create_qp(attr->pd, &basic);
    if (qp == nullptr)
        return nullptr;

    attr->cap = basic.cap;
    if ((attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0)
        enable_batches(Qp::from(qp));
    return qp;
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

} // namespace zwarp
