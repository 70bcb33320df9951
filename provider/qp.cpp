// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/qp.h"

#include <sys/ioctl.h>

#include <memory>

#include "provider/command.h"
#include "provider/context.h"
#include "provider/cq.h"
#include "provider/mapping.h"
#include "provider/object.h"
#include "provider/private_abi.h"
#include "provider/ring/work_ring.h"

namespace zwarp {
namespace {

struct Qp : LibraryQp, Object {
    SendRing send_ring;
    Mapping send_mapping;
    RecvRing recv_ring;
    Mapping recv_mapping;
};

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
    request.max_recv_wr = attr.cap.max_recv_wr;
    request.max_send_sge = attr.cap.max_send_sge;
    request.max_recv_sge = attr.cap.max_recv_sge;
    request.max_inline_data = attr.cap.max_inline_data;
    request.sq_sig_all = attr.sq_sig_all != 0 ? 1 : 0;
    request.qp_type = static_cast<uint8_t>(attr.qp_type);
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

// The library leaves all of an ibv_qp to its provider.
void describe(ibv_qp &qp, ibv_pd *pd, const ibv_qp_init_attr &attr)
{
    qp.context = pd->context;
    qp.qp_context = attr.qp_context;
    qp.pd = pd;
    qp.send_cq = attr.send_cq;
    qp.recv_cq = attr.recv_cq;
    qp.state = attr.qp_type == IBV_QPT_RC ? IBV_QPS_INIT : IBV_QPS_RESET;
    qp.qp_type = attr.qp_type;
    pthread_mutex_init(&qp.mutex, nullptr);
    pthread_cond_init(&qp.cond, nullptr);
}

int map_rings(Qp &qp, const ibv_qp_cap &granted, const zw_qp_resp &rings)
{
    const SendFormat send{
        .max_sge = granted.max_send_sge, .max_inline = granted.max_inline_data, .type = qp.qp_type};
    const RecvFormat recv{.max_sge = granted.max_recv_sge};

    if (const int error = qp.send_mapping.map(qp.context, rings.send, send.entry_size()))
        return error;
    if (const int error = qp.recv_mapping.map(qp.context, rings.recv, recv.entry_size()))
        return error;

    qp.send_ring.attach(qp.send_mapping.ring(), send);
    qp.recv_ring.attach(qp.recv_mapping.ring(), recv);
    return 0;
}

// A failure is not the poster's to handle: its requests are in the ring and cannot
// be taken back. It means that the device has gone, which an event reports.
void ring_doorbell(const ibv_qp *qp)
{
    ioctl(static_cast<const Context *>(qp->context)->doorbell_fd, ZW_DOORBELL_QP,
          static_cast<unsigned long>(qp->qp_num));
}

} // namespace

// ibv_create_qp_ex comes here too, when a PD is its only extension.
ibv_qp *create_qp(ibv_pd *pd, ibv_qp_init_attr *attr)
{
    ibv_qp_cap granted{};
    zw_qp_resp rings{};

    if (operations_of(attr->qp_type) == 0 || attr->srq != nullptr)
        return no_object(EOPNOTSUPP);
    if (attr->send_cq == nullptr || attr->recv_cq == nullptr)
        return no_object(EINVAL);
    // Another context's handle could name an unrelated CQ of this one.
    if (attr->send_cq->context != pd->context || attr->recv_cq->context != pd->context)
        return no_object(EINVAL);

    auto qp = std::make_unique<Qp>();
    if (!qp)
        return no_object(ENOMEM);

    describe(*qp, pd, *attr);
    if (const int error = create_in_kernel(*qp, *attr, granted, rings))
        return no_object(error);
    if (const int error = map_rings(*qp, granted, rings)) {
        ib_uverbs_destroy_qp_resp no_events{};

        destroy_in_kernel(*qp, no_events);
        return no_object(error);
    }
    attr->cap = granted;
    return qp.release();
}

[[gnu::flatten]] int post_send(ibv_qp *qp, ibv_send_wr *requests, ibv_send_wr **bad)
{
    return static_cast<Qp *>(qp)->send_ring.post(requests, bad, [qp] { ring_doorbell(qp); });
}

[[gnu::flatten]] int post_recv(ibv_qp *qp, ibv_recv_wr *requests, ibv_recv_wr **bad)
{
    return static_cast<Qp *>(qp)->recv_ring.post(requests, bad, [qp] { ring_doorbell(qp); });
}

int destroy_qp(ibv_qp *qp)
{
    ib_uverbs_destroy_qp_resp response{};

    if (const int error = destroy_in_kernel(*qp, response))
        return error;

    discard_completions(qp);
    await_acknowledgements(*qp, qp->events_completed, response.events_reported);
    delete static_cast<Qp *>(qp);
    return 0;
}

void discard_completions(const ibv_qp *qp)
{
    discard_completions(qp->send_cq, qp->qp_num);
    if (qp->recv_cq != qp->send_cq)
        discard_completions(qp->recv_cq, qp->qp_num);
}

} // namespace zwarp
