// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/sched/task.h"

#include <algorithm>
#include <array>
#include <utility>

#include "userspace/sched/sched.h"

namespace zwarp::user {
namespace {

constexpr auto rerun_time = 20ms;

std::atomic<Task *> last_rung;

} // namespace

struct Task::Schedule {
    std::list<Task *> idle, ready;
    Timers timers;
};

// As forever(), but not on the heap, since a poll has no way to fail.
Task::Schedule &Task::schedule()
{
    alignas(Schedule) static std::array<std::byte, sizeof(Schedule)> room;
    static auto &only = *new (room.data()) Schedule;

    return only;
}

Task::Task()
{
    Timers scratch{{Time{}, this}};

    spare_timer_ = scratch.extract(scratch.begin());
    place_ = schedule().idle.insert(schedule().idle.end(), this);
}

Task::~Task()
{
    collect_bells();
    clear_timer();
    (ready_ ? schedule().ready : schedule().idle).erase(place_);
}

void Task::wake()
{
    if (!std::exchange(ready_, true))
        schedule().ready.splice(schedule().ready.end(), schedule().idle, place_);
}

void Task::clear_timer()
{
    if (spare_timer_.empty())
        spare_timer_ = schedule().timers.extract(timer_);
}

void Task::wake_by(Time when)
{
    if (when == Time::max() || (spare_timer_.empty() && timer_->first <= when))
        return;
    clear_timer();
    spare_timer_.key() = when;
    timer_ = schedule().timers.insert(std::move(spare_timer_));
}

void Task::ring()
{
    if (lock::try_take()) {
        if (error_of([this] { answer_bell(); }) != 0)
            wake();
        lock::release();
    } else if (!rung_.exchange(true)) {
        next_rung_ = last_rung.load();
        while (!last_rung.compare_exchange_weak(next_rung_, this)) {
        }
        // The thread announces its rest and then looks for bells, so one of us sees the other.
        sched::rouse();
    }
}

void Task::collect_bells()
{
    if (!any_is_rung())
        return;
    for (Task *next = last_rung.exchange(nullptr); next != nullptr;) {
        Task &task = *std::exchange(next, next->next_rung_);

        task.rung_ = false;
        task.wake();
    }
}

void Task::run_all(Time now)
{
    auto &[idle, ready, timers] = schedule();

    collect_bells();
    while (!timers.empty() && timers.begin()->first <= now) {
        Task &task = *timers.begin()->second;

        task.clear_timer();
        task.wake();
    }
    for (size_t left = ready.size(); left != 0 && !ready.empty(); left--) {
        Task &task = *ready.front();

        task.ready_ = false;
        idle.splice(idle.end(), ready, task.place_);
        if (error_of([&] { task.run(); }) != 0)
            task.wake_by(now + rerun_time);
    }
}

bool Task::any_is_ready()
{
    return !schedule().ready.empty();
}

bool Task::any_is_rung()
{
    return last_rung.load() != nullptr;
}

bool Task::any_owes_ack()
{
    return std::ranges::any_of(schedule().idle, &Task::owes_ack) ||
           std::ranges::any_of(schedule().ready, &Task::owes_ack);
}

Time Task::first_due()
{
    const Timers &timers = schedule().timers;

    return timers.empty() ? Time::max() : timers.begin()->first;
}

} // namespace zwarp::user
