// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/rdma/cq.h"

#include <fcntl.h>

#include <map>
#include <shared_mutex>

#include "sockets/base/per_thread.h"

namespace zwarp::sockets {
namespace {

// How soon it is noticed that the program has stopped polling.
constexpr Time standby_tick = 10 * millisecond;
// A longer list gives up a CQ once polling it in vain has cost about as much as an event would.
constexpr size_t short_list = 32;
constexpr unsigned most_idle_polls = 64;

constinit std::mutex channels_mutex;
constinit std::atomic<unsigned> channels_made;

} // namespace

struct Cq::List {
    std::vector<std::shared_ptr<Cq>> cqs;
    size_t next = 0;
    // A copy of all, which spares their lock.
    std::vector<std::weak_ptr<Channel>> channels;
    unsigned channels_known = 0;
};

class Cq::Channel final : public Task {
public:
    explicit Channel(ibv_context *device) : channel_(ibv_create_comp_channel(device))
    {
        require(channel_ != nullptr, errno, "no completion channel can be made");
    }

    ~Channel() override
    {
        if (channel_ != nullptr)
            ibv_destroy_comp_channel(channel_);
    }

    static std::shared_ptr<Channel> join(ibv_context *device);
    void leave();
    static void copy_all(List &list);
    // Returns whether there were any.
    bool hand_out_events();
    [[nodiscard]] ibv_comp_channel *get() const { return channel_; }

private:
    // Never destroyed, since programs use sockets in their own destructors.
    static std::map<ibv_context *, std::shared_ptr<Channel>> &all()
    {
        static auto &channels = *new std::map<ibv_context *, std::shared_ptr<Channel>>;

        return channels;
    }

    void serve(uint32_t /*events*/) override { hand_out_events(); }
    void abandon() override;

    // A progress thread may have found the task just before it retired.
    std::shared_mutex closing_;
    ibv_comp_channel *channel_;
    unsigned users_ = 0;
};

std::shared_ptr<Cq::Channel> Cq::Channel::join(ibv_context *device)
{
    const std::lock_guard guard(channels_mutex);

    if (!all().contains(device)) {
        const auto fresh = std::make_shared<Channel>(device);

        checked(fcntl(fresh->channel_->fd, F_SETFL, O_NONBLOCK));
        Scheduler::enlist(fresh);
        try {
            fresh->watch(fresh->channel_->fd);
            all()[device] = fresh;
            channels_made++;
        } catch (...) {
            Scheduler::retire(*fresh);
            throw;
        }
    }
    all()[device]->users_++;
    return all()[device];
}

// An unused one goes, since its device may.
void Cq::Channel::leave()
{
    const std::lock_guard guard(channels_mutex);

    if (--users_ != 0)
        return;
    unwatch(channel_->fd);
    Scheduler::retire(*this);
    all().erase(channel_->context);

    const std::lock_guard closing(closing_);

    ibv_destroy_comp_channel(std::exchange(channel_, nullptr));
}

void Cq::Channel::copy_all(List &list)
{
    const std::lock_guard guard(channels_mutex);

    list.channels.clear();
    for (const auto &each : all())
        list.channels.push_back(each.second);
    list.channels_known = channels_made;
}

// Several threads may be here at once. A CQ cannot be destroyed until its event is acknowledged.
bool Cq::Channel::hand_out_events()
{
    constexpr int at_once = 32;

    for (int count = 0; count < at_once; count++) {
        ibv_cq *cq = nullptr;
        void *context = nullptr;

        if (const std::shared_lock open(closing_);
            channel_ == nullptr || ibv_get_cq_event(channel_, &cq, &context) != 0)
            return count != 0;

        const auto owner = static_cast<Cq *>(context)->weak_owner_.lock();

        static_cast<Cq *>(context)->has_event_ = true;
        ibv_ack_cq_events(cq, 1);
        if (owner)
            owner->nudge();
    }
    wake_by(now());
    return true;
}

void Cq::Channel::abandon()
{
    channel_ = nullptr;
    all().clear();
    if (List *list = PerThread<List>::find())
        list->cqs.clear();
}

Cq::Cq(Task &owner, ibv_context *device)
    : owner_(owner), weak_owner_(owner.weak_from_this()), channel_(Channel::join(device)),
      cq_(ibv_create_cq(device, entries, this, channel_->get(), 0))
{
    if (cq_ == nullptr) {
        const int error = errno;

        channel_->leave();
        refuse(error, "no CQ can be made");
    }
    owner.wake();
}

void Cq::close()
{
    poller_ = 0;
    ibv_destroy_cq(std::exchange(cq_, nullptr));
    std::exchange(channel_, nullptr)->leave();
    completions = {};
}

bool Cq::poll()
{
    constexpr int at_once = 32;
    ibv_wc taken[at_once];
    const size_t before = completions.size();

    for (int count = at_once; count == at_once;) {
        count = ibv_poll_cq(cq_, at_once, taken);
        completions.insert(completions.end(), taken, taken + std::max(count, 0));
    }
    if (completions.size() == before)
        return false;
    owner_.wake();
    return true;
}

bool Cq::enlist()
{
    const ThreadNumber before = poller_;

    was_used_ = true;
    idle_polls_ = 0;
    if (before == this_thread())
        return false;

    List &list = PerThread<List>::get();

    // Two threads that take turns must not add it for each.
    if (before == 0 || std::ranges::find(list.cqs, this, &std::shared_ptr<Cq>::get) == list.cqs.end()) {
        // A thread that never waits must not collect them without end.
        if (list.cqs.size() == list.cqs.capacity()) {
            std::erase_if(list.cqs, [](const auto &each) { return each->poller_ != this_thread(); });
            list.cqs.reserve(2 * list.cqs.size());
        }
        list.cqs.push_back(weak_from_this().lock());
    }
    poller_ = this_thread();
    return before != 0;
}

void Cq::arm()
{
    if (!is_armed_ && !std::exchange(must_arm_, true))
        owner_.wake();
}

void Cq::take_event()
{
    if (has_event_ && has_event_.exchange(false)) {
        is_armed_ = false;
        poll();
    }
}

// All CQs tick together, so that one wake-up serves them.
bool Cq::has_fallen_idle()
{
    const Time time = now();

    if (time >= next_tick_ && std::exchange(was_used_, false))
        next_tick_ = (time / standby_tick + 1) * standby_tick;
    return time >= next_tick_;
}

void Cq::tend(bool must_arm)
{
    must_arm |= std::exchange(must_arm_, false);
    if (is_armed_)
        return;
    if (!must_arm && poller_ != 0 && !has_fallen_idle())
        return owner_.wake_by(next_tick_);
    is_armed_ = ibv_req_notify_cq(cq_, 0) == 0;
    poll();
}

// Polls the list's next CQ, and moves on.
bool Cq::visit(List &list)
{
    Cq &cq = *list.cqs[list.next];
    const auto owner = cq.poller_ == this_thread() ? cq.weak_owner_.lock() : nullptr;
    bool has_work = false;

    if (owner && owner->try_lock()) {
        // It may have been closed, or used by another thread, just now.
        if (cq.poller_ == this_thread()) {
            has_work = cq.poll();
            if (has_work) {
                cq.enlist();
            } else if (++cq.idle_polls_ % most_idle_polls == 0 &&
                       (list.cqs.size() > short_list || cq.has_fallen_idle())) {
                cq.poller_ = 0;
                cq.arm();
            }
        }
        owner->unlock();
    }
    if (cq.poller_ == this_thread()) {
        list.next++;
    } else {
        std::swap(list.cqs[list.next], list.cqs.back());
        list.cqs.pop_back();
    }
    return has_work;
}

bool Cq::poll_listed()
{
    List *list = PerThread<List>::find();
    bool has_work = false;

    if (SignalsHeld::may_be_in_handler()) {
        arm_listed();
    } else if (list != nullptr) {
        for (list->next = 0; list->next < list->cqs.size();)
            has_work |= visit(*list);
    }
    return has_work;
}

bool Cq::poll_next_listed()
{
    List *list = PerThread<List>::find();

    if (list == nullptr || list->cqs.empty())
        return false;
    if (list->next >= list->cqs.size())
        list->next = 0;
    return visit(*list);
}

bool Cq::take_events()
{
    if (SignalsHeld::may_be_in_handler())
        return false;

    List &list = PerThread<List>::get();
    bool found = false;

    if (list.channels_known != channels_made)
        Channel::copy_all(list);
    for (const auto &each : list.channels) {
        if (const auto channel = each.lock())
            found |= channel->hand_out_events();
    }
    return found;
}

void Cq::arm_listed()
{
    List *list = PerThread<List>::find();

    for (; list != nullptr && !list->cqs.empty(); list->cqs.pop_back()) {
        Cq &cq = *list->cqs.back();

        if (ThreadNumber own = this_thread(); cq.poller_.compare_exchange_strong(own, 0)) {
            if (const auto owner = cq.weak_owner_.lock())
                owner->nudge();
        }
    }
}

} // namespace zwarp::sockets
