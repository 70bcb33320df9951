// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Shared receive queues.
#include <memory>
#include <optional>

#include "lib/ring/qp_completions.h"
#include "lib/verbs/object.h"
#include "provider/command.h"
#include "provider/context.h"
#include "provider/verbs.h"

namespace zwarp {
namespace {

struct Srq : ibv_srq, Object {
    RecvRing ring;
    Mapping mapping;
    uint32_t number;
    std::optional<SrqCompletions> completions; // if it is an XRC SRQ
};

int destroy_in_kernel(const ibv_srq &srq, ib_uverbs_destroy_srq_resp &response)
{
    ib_uverbs_destroy_srq request{};

    request.srq_handle = srq.handle;
    return execute_destroy(srq.context, {IB_USER_VERBS_CMD_DESTROY_SRQ, &request, &response});
}

// Only an XRC SRQ has a domain and a CQ.
ibv_srq *create(ibv_pd *pd, void *srq_context, ibv_srq_attr &attr, const ibv_xrcd *xrcd, ibv_cq *cq)
{
    ib_uverbs_create_xsrq request{};
    ib_uverbs_create_srq_resp response{};
    zw_srq_resp rings{};
    auto srq = std::make_unique<Srq>();

    if (!srq)
        return no_object(ENOMEM);

    describe(*srq, pd, srq_context);
    // Events carry this back, and the library takes it for the ibv_srq.
    request.user_handle = reinterpret_cast<uintptr_t>(static_cast<ibv_srq *>(srq.get()));
    request.pd_handle = pd->handle;
    // srq_limit has no meaning here, and programs leave it unset.
    request.max_wr = attr.max_wr;
    request.max_sge = attr.max_sge;
    if (xrcd != nullptr) {
        request.srq_type = IBV_SRQT_XRC;
        request.xrcd_handle = handle_of(xrcd);
        request.cq_handle = cq->handle;
    }
    if (const int error =
            execute(pd->context, {IB_USER_VERBS_CMD_CREATE_XSRQ, &request, &response, {}, &rings}))
        return no_object(error);

    const RecvFormat format{.max_sge = response.max_sge};

    srq->handle = response.srq_handle;
    srq->number = rings.number;
    if (const int error = srq->mapping.map(pd->context, rings.ring, format.entry_size())) {
        ib_uverbs_destroy_srq_resp no_events{};

        destroy_in_kernel(*srq, no_events);
        return no_object(error);
    }
    srq->ring.attach(srq->mapping.ring(), format);
    if (xrcd != nullptr)
        srq->completions.emplace(srq->number, srq->ring, ring_of(cq));
    attr.max_wr = response.max_wr;
    attr.max_sge = response.max_sge;
    return srq.release();
}

} // namespace

ibv_srq *create_srq(ibv_pd *pd, ibv_srq_init_attr *attr)
{
    return create(pd, attr->srq_context, attr->attr, nullptr, nullptr);
}

ibv_srq *create_srq_ex(ibv_context *context, ibv_srq_init_attr_ex *attr)
{
    if (!is_supported(*attr))
        return no_object(EOPNOTSUPP);
    if (!names_domains_of(context, *attr))
        return no_object(EINVAL);
    return create(attr->pd, attr->srq_context, attr->attr, is_xrc(*attr) ? attr->xrcd : nullptr, attr->cq);
}

int modify_srq(ibv_srq *srq, ibv_srq_attr *attr, int mask)
{
    ib_uverbs_modify_srq request{};

    request.srq_handle = srq->handle;
    request.attr_mask = static_cast<uint32_t>(mask);
    request.max_wr = attr->max_wr;
    request.srq_limit = attr->srq_limit;
    return execute(srq->context, {IB_USER_VERBS_CMD_MODIFY_SRQ, &request});
}

int query_srq(ibv_srq *srq, ibv_srq_attr *attr)
{
    ib_uverbs_query_srq request{};
    ib_uverbs_query_srq_resp response{};

    request.srq_handle = srq->handle;
    if (const int error = execute(srq->context, {IB_USER_VERBS_CMD_QUERY_SRQ, &request, &response}))
        return error;

    *attr = {.max_wr = response.max_wr, .max_sge = response.max_sge, .srq_limit = response.srq_limit};
    return 0;
}

int get_srq_num(ibv_srq *srq, uint32_t *number)
{
    const Srq &ours = *static_cast<Srq *>(srq);

    if (!ours.completions)
        return EOPNOTSUPP;
    *number = ours.number;
    return 0;
}

[[gnu::flatten]] int post_srq_recv(ibv_srq *srq, ibv_recv_wr *requests, ibv_recv_wr **bad)
{
    auto *ours = static_cast<Srq *>(srq);

    return ours->ring.post(requests, bad,
                           [ours] { ring_doorbell(ours->context, ZW_DOORBELL_SRQ, ours->number); });
}

int destroy_srq(ibv_srq *srq)
{
    ib_uverbs_destroy_srq_resp response{};

    if (const int error = destroy_in_kernel(*srq, response))
        return error;

    await_acknowledgements(*srq, srq->events_completed, response.events_reported);
    delete static_cast<Srq *>(srq);
    return 0;
}

RecvRing &ring_of(ibv_srq *srq)
{
    return static_cast<Srq *>(srq)->ring;
}

} // namespace zwarp
