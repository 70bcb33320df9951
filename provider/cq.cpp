// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Completion queues.
#include <memory>
#include <mutex>

#include "lib/ring/extended_cq.h"
#include "lib/verbs/object.h"
#include "provider/command.h"
#include "provider/poll_word.h"
#include "provider/verbs.h"

namespace zwarp {
namespace {

struct Cq : ExtendedCq, Object {
    Cq()
    {
        start_poll = [](ibv_cq_ex *cq, ibv_poll_cq_attr *how) {
            Cq &ours = *static_cast<Cq *>(cq);

            return ours.busy_poll(ENOENT, [&] { return ours.start(how); });
        };
    }

    // An ibv_cq is the front of an ibv_cq_ex.
    static Cq &from(ibv_cq *cq) { return *static_cast<Cq *>(reinterpret_cast<ibv_cq_ex *>(cq)); }

    // A thread that finds nothing does some of the module's work, and looks again.
    template <typename Poll>
    int busy_poll(int nothing, Poll poll)
    {
        const int result = poll();

        if (result != nothing) {
            word.note_completion();
            return result;
        }

        const uint32_t number = word.find_work();

        if (number == 0)
            return result;
        ring_doorbell(context, ZW_DOORBELL_BUSY_POLL, number);
        return poll();
    }

    Mapping mapping;
    zw_ring_header stand_in{}; // an empty ring, for when the module's cannot be mapped
    PollWord word{ring};
};

int create_in_kernel(ibv_cq_ex &cq, const ibv_cq_init_attr_ex &attr, zw_cq_resp &rings)
{
    ib_uverbs_ex_create_cq request{};
    ib_uverbs_ex_create_cq_resp response{};

    // Events carry this back, and the library takes it for the ibv_cq.
    request.user_handle = reinterpret_cast<uintptr_t>(&cq);
    request.cqe = attr.cqe;
    request.comp_vector = attr.comp_vector;
    request.comp_channel = attr.channel != nullptr ? attr.channel->fd : -1;
    if ((attr.wc_flags & Cq::timestamps) != 0)
        request.flags = IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;
    if (const int error =
            execute(cq.context, {extended(IB_USER_VERBS_EX_CMD_CREATE_CQ), &request, &response, {}, &rings}))
        return error;

    cq.handle = response.base.cq_handle;
    cq.cqe = static_cast<int>(response.base.cqe);
    return 0;
}

int destroy_in_kernel(const Cq &cq, ib_uverbs_destroy_cq_resp &response)
{
    ib_uverbs_destroy_cq request{};

    request.cq_handle = cq.handle;
    return execute_destroy(cq.context, {IB_USER_VERBS_CMD_DESTROY_CQ, &request, &response});
}

int move_to_new_ring(Cq &cq, Ring &ring, int entries)
{
    ib_uverbs_resize_cq request{};
    ib_uverbs_resize_cq_resp response{};
    zw_cq_resp rings{};

    request.cq_handle = cq.handle;
    request.cqe = static_cast<uint32_t>(entries);
    if (const int error = execute(cq.context, {IB_USER_VERBS_CMD_RESIZE_CQ, &request, &response, {}, &rings}))
        return error;

    if (const int error = cq.mapping.map(cq.context, rings.ring, sizeof(zw_completion_entry))) {
        // The old ring's place may be another's by now, and pollers must not wait for ever.
        ring = {&cq.stand_in, 1, 0};
        ring.flags() = ZW_RING_OVERRUN;
        return error;
    }
    ring = cq.mapping.ring();
    cq.cqe = static_cast<int>(response.cqe);
    return 0;
}

} // namespace

// The library fills in the rest of the ibv_cq when this returns.
ibv_cq_ex *create_cq_ex(ibv_context *context, ibv_cq_init_attr_ex *attr)
{
    zw_cq_resp rings{};

    if (!is_supported(*attr))
        return no_object(EOPNOTSUPP);

    auto cq = std::make_unique<Cq>();
    if (!cq)
        return no_object(ENOMEM);

    cq->context = context;
    if (const int error = create_in_kernel(*cq, *attr, rings))
        return no_object(error);
    if (const int error = cq->mapping.map(context, rings.ring, sizeof(zw_completion_entry))) {
        ib_uverbs_destroy_cq_resp no_events{};

        destroy_in_kernel(*cq, no_events);
        return no_object(error);
    }
    cq->ring.attach(cq->mapping.ring());
    cq->word.enlist(context);
    return cq.release();
}

ibv_cq *create_cq(ibv_context *context, int entries, ibv_comp_channel *channel, int vector)
{
    ibv_cq_init_attr_ex attr{};

    attr.cqe = static_cast<uint32_t>(entries);
    attr.channel = channel;
    attr.comp_vector = static_cast<uint32_t>(vector);
    return ibv_cq_ex_to_cq(create_cq_ex(context, &attr));
}

int poll_cq(ibv_cq *cq, int capacity, ibv_wc *completions)
{
    Cq &ours = Cq::from(cq);

    return ours.busy_poll(0, [&] { return ours.ring.poll(capacity, completions); });
}

int req_notify_cq(ibv_cq *cq, int solicited_only)
{
    ib_uverbs_req_notify_cq request{.cq_handle = cq->handle, .solicited_only = 0};

    // Programs that poll once for each event would leave the rest of a batch for ever.
    if (Cq::from(cq).ring.arm(solicited_only != 0) > 1 && solicited_only == 0)
        execute(cq->context, {IB_USER_VERBS_CMD_REQ_NOTIFY_CQ, &request});
    // The thread is probably about to sleep.
    if (const uint32_t number = Cq::from(cq).word.read())
        ring_doorbell(cq->context, ZW_DOORBELL_BUSY_POLL, number);
    return 0;
}

int resize_cq(ibv_cq *cq, int entries)
{
    Cq &ours = Cq::from(cq);

    return ours.ring.replace([&](Ring &ring) { return move_to_new_ring(ours, ring, entries); });
}

int destroy_cq(ibv_cq *cq)
{
    Cq &ours = Cq::from(cq);
    ib_uverbs_destroy_cq_resp response{};

    if (const int error = destroy_in_kernel(ours, response))
        return error;

    ours.word.leave();
    await_acknowledgements(ours, ours.comp_events_completed, response.comp_events_reported);
    await_acknowledgements(ours, ours.async_events_completed, response.async_events_reported);
    delete &ours;
    return 0;
}

CompletionRing &ring_of(ibv_cq *cq)
{
    return Cq::from(cq).ring;
}

} // namespace zwarp
