// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/sched/poll_group.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <utility>

namespace zwarp::user {
namespace {

constexpr auto rerun_time = 20ms;

std::atomic<unsigned> groups_made{1};

// Their descriptors must not crowd the connections' out.
unsigned most_groups()
{
    constexpr unsigned share_of_descriptors = 16;
    rlimit files{};

    getrlimit(RLIMIT_NOFILE, &files);
    return std::min<rlim_t>(files.rlim_max / share_of_descriptors, PollGroup::limit);
}

} // namespace

// As forever(), but not on the heap, since a poll has no way to fail.
std::span<PollGroup> PollGroup::all()
{
    alignas(PollGroup) static std::array<std::byte, limit * sizeof(PollGroup)> room;
    static auto *const first = new (room.data()) PollGroup;

    return {first, groups_made.load(std::memory_order_acquire)};
}

PollGroup &PollGroup::least_used()
{
    const auto others = all().subspan(1);
    const auto least = std::ranges::min_element(others, {}, &PollGroup::size);

    if (least != others.end() && (least->size() == 0 || groups_made >= most_groups()))
        return *least;

    auto *fresh = new (others.data() + others.size()) PollGroup;

    groups_made++;
    return *fresh;
}

void PollGroup::adopt(Task &task)
{
    PollGroup &old = task.group();
    const int armed = task.is_armed() ? 1 : 0;

    (task.ready_ ? ready_ : idle_)
        .splice((task.ready_ ? ready_ : idle_).end(), task.ready_ ? old.ready_ : old.idle_, task.place_);
    if (task.spare_timer_.empty())
        task.timer_ = timers_.insert(old.timers_.extract(task.timer_));
    task.group_ = this;
    sched::count_armed(old, -armed);
    sched::count_armed(*this, armed);
    sched::note_change(*this);
}

void PollGroup::absorb(PollGroup &other)
{
    descriptors.absorb(other.descriptors);
    holds_requests |= other.holds_requests;
    while (other.size() != 0)
        adopt(*(other.ready_.empty() ? other.idle_ : other.ready_).front());
    sched::retire(other);
}

void PollGroup::clear_timer(Task &task)
{
    if (task.spare_timer_.empty())
        task.spare_timer_ = timers_.extract(task.timer_);
}

void PollGroup::note_bell(Task &task)
{
    if (task.rung_.exchange(true))
        return;
    task.next_rung_ = last_rung_.load();
    while (!last_rung_.compare_exchange_weak(task.next_rung_, &task)) {
    }
    sched::rouse(*this);
}

void PollGroup::collect_bells()
{
    if (last_rung_.load() == nullptr)
        return;
    for (Task *next = last_rung_.exchange(nullptr); next != nullptr;) {
        Task &task = *std::exchange(next, next->next_rung_);

        task.rung_ = false;
        // It may have moved since its poster looked.
        if (&task.group() == this || lock::is_exclusive())
            task.wake();
        else
            task.group().note_bell(task);
    }
}

bool PollGroup::run(Time time)
{
    const bool has_all = lock::is_exclusive();

    now = time;
    if (has_all)
        needs_lock = false;
    collect_bells();
    while (first_due() <= now) {
        Task &task = *timers_.begin()->second;

        clear_timer(task);
        task.wake();
    }
    if (ready_.empty())
        return false;
    for (size_t left = ready_.size(); left != 0 && !ready_.empty(); left--) {
        Task &task = *ready_.front();

        if (!has_all && !task.is_on_data_path()) {
            ready_.splice(ready_.end(), ready_, task.place_);
            needs_lock = true;
            continue;
        }
        task.ready_ = false;
        idle_.splice(idle_.end(), ready_, task.place_);
        if (error_of([&] { task.run(); }) != 0)
            task.wake_by(now + rerun_time);
    }
    return true;
}

void PollGroup::run_all()
{
    const Time now = Clock::now();

    for (PollGroup &group : all())
        group.run(now);
}

void PollGroup::send_requests_with(uint32_t key)
{
    run_all();
    for (PollGroup &group : all()) {
        if (!std::exchange(group.holds_requests, false))
            continue;
        for (std::list<Task *> *tasks : {&group.ready_, &group.idle_}) {
            // One that wakes leaves its list.
            for (auto next = tasks->begin(); next != tasks->end();)
                group.holds_requests |= (*next++)->stop_holding_for(key);
        }
        group.run(Clock::now());
    }
}

bool PollGroup::any_owes_ack()
{
    return std::ranges::any_of(all(), [](const PollGroup &group) {
        return std::ranges::any_of(group.idle_, &Task::owes_ack) ||
               std::ranges::any_of(group.ready_, &Task::owes_ack);
    });
}

Task::Task() : group_(&PollGroup::control())
{
    Timers scratch{{Time{}, this}};

    spare_timer_ = scratch.extract(scratch.begin());
    place_ = group().idle_.insert(group().idle_.end(), this);
}

Task::~Task()
{
    PollGroup &home = group();

    if (rung_)
        std::ranges::for_each(PollGroup::all(), &PollGroup::collect_bells);
    home.clear_timer(*this);
    (ready_ ? home.ready_ : home.idle_).erase(place_);
    if (home.size() == 0)
        sched::retire(home);
}

void Task::wake()
{
    PollGroup &home = group();

    if (std::exchange(ready_, true))
        return;
    home.ready_.splice(home.ready_.end(), home.idle_, place_);
    sched::note_change(home);
}

void Task::wake_by(Time when)
{
    PollGroup &home = group();

    if (when == Time::max() || (spare_timer_.empty() && timer_->first <= when))
        return;
    home.clear_timer(*this);
    spare_timer_.key() = when;
    timer_ = home.timers_.insert(std::move(spare_timer_));
    sched::note_change(home);
}

// A task that leaves the control group watches no descriptor yet.
void Task::join(Task &other)
{
    PollGroup *const control = &PollGroup::control();

    if (&group() == control)
        (&other.group() == control ? PollGroup::least_used() : other.group()).adopt(*this);
    if (&other.group() == control)
        group().adopt(other);
    else if (&other.group() != &group() && other.group().size() < group().size())
        group().absorb(other.group());
    else if (&other.group() != &group())
        other.group().absorb(group());
}

} // namespace zwarp::user
