// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/cq.h"

#include <memory>

#include "provider/command.h"
#include "provider/mapping.h"
#include "provider/object.h"
#include "provider/ring/completion_ring.h"

namespace zwarp {
namespace {

struct Cq : ibv_cq, Object {
    CompletionRing ring;
    Mapping mapping;
};

int destroy_in_kernel(const ibv_cq &cq, ib_uverbs_destroy_cq_resp &response)
{
    ib_uverbs_destroy_cq request{};

    request.cq_handle = cq.handle;
    return execute_destroy(cq.context, {IB_USER_VERBS_CMD_DESTROY_CQ, &request, &response});
}

} // namespace

// The library fills in the rest of the ibv_cq when this returns.
ibv_cq *create_cq(ibv_context *context, int entries, ibv_comp_channel *channel, int vector)
{
    ib_uverbs_create_cq request{};
    ib_uverbs_create_cq_resp response{};
    zw_cq_resp rings{};
    auto cq = std::make_unique<Cq>();

    if (!cq)
        return no_object(ENOMEM);

    // Events carry this back, and the library takes it for the ibv_cq.
    request.user_handle = reinterpret_cast<uintptr_t>(static_cast<ibv_cq *>(cq.get()));
    request.cqe = static_cast<uint32_t>(entries);
    request.comp_vector = static_cast<uint32_t>(vector);
    request.comp_channel = channel != nullptr ? channel->fd : -1;
    if (const int error = execute(context, {IB_USER_VERBS_CMD_CREATE_CQ, &request, &response, {}, &rings}))
        return no_object(error);

    cq->context = context;
    cq->handle = response.cq_handle;
    cq->cqe = static_cast<int>(response.cqe);
    if (const int error = cq->mapping.map(context, rings.ring, sizeof(zw_completion_entry))) {
        ib_uverbs_destroy_cq_resp no_events{};

        destroy_in_kernel(*cq, no_events);
        return no_object(error);
    }
    cq->ring.attach(cq->mapping.ring());
    return cq.release();
}

int poll_cq(ibv_cq *cq, int capacity, ibv_wc *completions)
{
    return static_cast<Cq *>(cq)->ring.poll(capacity, completions);
}

int req_notify_cq(ibv_cq *cq, int solicited_only)
{
    static_cast<Cq *>(cq)->ring.arm(solicited_only != 0);
    return 0;
}

int destroy_cq(ibv_cq *cq)
{
    ib_uverbs_destroy_cq_resp response{};

    if (const int error = destroy_in_kernel(*cq, response))
        return error;

    await_acknowledgements(*cq, cq->comp_events_completed, response.comp_events_reported);
    await_acknowledgements(*cq, cq->async_events_completed, response.async_events_reported);
    delete static_cast<Cq *>(cq);
    return 0;
}

void discard_completions(ibv_cq *cq, uint32_t qp_num)
{
    static_cast<Cq *>(cq)->ring.discard(qp_num);
}

} // namespace zwarp
