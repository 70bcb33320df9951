// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/queue/cq.h"

#include "lib/core.h"
#include "lib/ring/clock.h"
#include "lib/verbs/features.h"
#include "lib/verbs/object.h"
#include "userspace/sched/sched.h"

namespace zwarp::user {
namespace {

struct Channel : ibv_comp_channel {
    explicit Channel(ibv_context *owner) : ibv_comp_channel{owner, -1, 0}, use(Context::from(owner).users)
    {
        fd = events.fd();
    }

    static Channel &from(ibv_comp_channel *channel) { return *static_cast<Channel *>(channel); }

    EventQueue<Cq *> events;
    Use use;
};

uint32_t checked_size(uint32_t entries)
{
    if (entries == 0 || entries > ZW_MAX_CQE)
        refuse(EINVAL, text("a CQ has 1 to %d entries, not %u", ZW_MAX_CQE, entries));
    return entries;
}

ibv_cq_ex *create_cq_ex(ibv_context *context, ibv_cq_init_attr_ex *attr)
{
    return locked_maker([&]() -> ibv_cq_ex * {
        require(is_supported(*attr), EOPNOTSUPP);
        require(attr->comp_vector < static_cast<uint32_t>(context->num_comp_vectors), EINVAL);
        return new Cq(Context::from(context), *attr);
    });
}

int poll_cq(ibv_cq *cq, int capacity, ibv_wc *completions)
{
    CompletionRing &ring = Cq::from(cq).ring;

    if (const int count = ring.poll(capacity, completions))
        return count;
    sched::poll(Cq::from(cq).group());
    return ring.poll(capacity, completions);
}

} // namespace

Cq::Cq(Context &owner, const ibv_cq_init_attr_ex &attr)
    : quota_(owner.device.cqs), owner_use_(owner.users),
      memory_(checked_size(attr.cqe), sizeof(zw_completion_entry)),
      timestamps_((attr.wc_flags & timestamps) != 0)
{
    static const auto start_on_ring = start_poll;

    start_poll = [](ibv_cq_ex *cq, ibv_poll_cq_attr *how) {
        if (const int error = start_on_ring(cq, how); error != ENOENT)
            return error;
        sched::poll(static_cast<Cq *>(cq)->group());
        return start_on_ring(cq, how);
    };
    context = &owner.context;
    channel = attr.channel;
    cq_context = attr.cq_context;
    cqe = static_cast<int>(memory_.entries());
    ring.attach(memory_);
    if (channel != nullptr)
        channel_use_.emplace(channel->refcnt);
}

Cq::~Cq()
{
    disarm();
}

bool Cq::add(const zw_completion_entry &entry, bool solicited)
{
    if (!overrun_ && tail_ - memory_.head().load(std::memory_order_acquire) == memory_.entries()) {
        publish();
        overrun_ = true;
        zw_ring_set_flags(&memory_.core, ZW_RING_OVERRUN);
        error_of([this] { notice(text("a CQ of %d entries overran", cqe)); });
        Context::from(context).events.push(
            {{.element = {.cq = ibv_cq_ex_to_cq(this)}, .event_type = IBV_EVENT_CQ_ERR}, &async_events});
    }
    if (overrun_) {
        notify();
        return false;
    }

    auto &slot = memory_.at<zw_completion_entry>(tail_++);

    slot = entry;
    if (timestamps_)
        slot.timestamp = read_clock(CLOCK_MONOTONIC);
    solicited_ |= solicited;
    return true;
}

void Cq::publish()
{
    if (!has_unpublished())
        return;
    // A thread that arms it then reads the tail, so one of us sees the other.
    memory_.tail().store(tail_, channel != nullptr ? std::memory_order_seq_cst : std::memory_order_release);

    const uint32_t wanted = armed_ & (std::exchange(solicited_, false) ? UINT32_MAX : ZW_ARM_ANY);

    // The program may have been quick enough to poll these entries and then arm.
    if (wanted != 0 && armed_at_ != tail_)
        notify();
}

bool Cq::holds(uint32_t end) const
{
    return zw_cq_ring_holds(&memory_.core, end);
}

void Cq::notify()
{
    const uint32_t was_armed = armed_ != 0 ? disarm() : 0;

    if (was_armed != 0 && !Channel::from(channel).events.push(this))
        set_armed(was_armed);
}

void Cq::set_armed(uint32_t bits)
{
    if (armed_.fetch_or(bits) == 0)
        sched::count_armed(group(), 1);
}

uint32_t Cq::disarm()
{
    const uint32_t before = armed_.exchange(0);

    if (before != 0)
        sched::count_armed(group(), -1);
    return before;
}

void Cq::arm(bool solicited_only)
{
    if (channel == nullptr)
        return;

    const uint32_t head = memory_.head();

    armed_at_ = head;
    set_armed(solicited_only ? ZW_ARM_SOLICITED : ZW_ARM_ANY);
    // Programs that poll once for each event would leave the rest of a batch for ever.
    if (!solicited_only && memory_.tail() - head > 1)
        notify();
}

void Cq::resize(uint32_t entries)
{
    OwnedRing fresh(checked_size(entries), sizeof(zw_completion_entry));
    const int error = ring.replace([&](Ring &view) {
        const uint32_t head = view.head().load();

        if (overrun_ || tail_ - head > entries)
            return EINVAL;
        for (uint32_t index = head; index != tail_; index++)
            fresh.at<zw_completion_entry>(index) = view.at<zw_completion_entry>(index);
        fresh.head() = head;
        fresh.tail() = tail_;
        fresh.moved_end() = view.moved_end().load();
        view = fresh;
        return 0;
    });

    if (error != 0)
        refuse(error, text("a CQ has overrun, or holds more than %u entries", entries));
    memory_ = std::move(fresh);
    cqe = static_cast<int>(memory_.entries());
}

void Cq::silence()
{
    disarm();
    Context::from(context).withdraw_events(async_events);
    if (channel != nullptr)
        Channel::from(channel).events.withdraw([this](const Cq *cq) { return cq == this; });
}

void install_cq_verbs(verbs_context &verbs)
{
    verbs.create_cq_ex = create_cq_ex;
    verbs.context.ops.poll_cq = poll_cq;
    verbs.context.ops.req_notify_cq = [](ibv_cq *cq, int solicited_only) {
        return locked_verb<Shared>([&] { Cq::from(cq).arm(solicited_only != 0); });
    };
}

extern "C" {

ibv_comp_channel *ibv_create_comp_channel(ibv_context *context)
{
    return locked_maker([&]() -> ibv_comp_channel * { return new Channel(context); });
}

int ibv_destroy_comp_channel(ibv_comp_channel *channel)
{
    return locked_verb([&] {
        require(channel->refcnt == 0, EBUSY);
        if (!Channel::from(channel).events.has_reader())
            delete &Channel::from(channel);
    });
}

ibv_cq *ibv_create_cq(ibv_context *context, int entries, void *cq_context, ibv_comp_channel *channel,
                      int vector)
{
    ibv_cq_init_attr_ex attr{};

    attr.cqe = entries;
    attr.cq_context = cq_context;
    attr.channel = channel;
    attr.comp_vector = vector;
    return ibv_cq_ex_to_cq(create_cq_ex(context, &attr));
}

int ibv_resize_cq(ibv_cq *cq, int entries)
{
    return locked_verb([&] { Cq::from(cq).resize(entries); });
}

int ibv_destroy_cq(ibv_cq *cq)
{
    Cq &ours = Cq::from(cq);

    if (const int error = locked_verb([&] {
            require(ours.users == 0, EBUSY);
            ours.silence();
        }))
        return error;
    await_acknowledgements(*cq, cq->comp_events_completed, ours.completion_events);
    await_acknowledgements(*cq, cq->async_events_completed, ours.async_events);
    return locked_verb([&] { delete &ours; });
}

int ibv_get_cq_event(ibv_comp_channel *channel, ibv_cq **cq, void **cq_context)
{
    const auto taken = [&](Cq *next) {
        next->completion_events++;
        *cq = ibv_cq_ex_to_cq(next);
        *cq_context = next->cq_context;
    };

    return Channel::from(channel).events.take<Shared>(taken) ? 0 : -1;
}

void ibv_ack_cq_events(ibv_cq *cq, unsigned count)
{
    acknowledge(*cq, cq->comp_events_completed, count);
}

} // extern "C"

} // namespace zwarp::user
