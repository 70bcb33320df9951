// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Work is cut into tasks, which run in whichever thread holds the lock: a poster, a poller or
// the progress thread.
#pragma once

#include <atomic>
#include <chrono>
#include <list>
#include <map>
#include <vector>

#include "userspace/sched/lock.h"

namespace zwarp::user {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

// The same clock, as the core counts it.
inline uint64_t core_now()
{
    return Clock::now().time_since_epoch() / 1ns;
}

// All but ring() need the lock, and so do making and destroying one.
class Task {
public:
    Task();
    virtual ~Task();
    Task(const Task &) = delete;
    Task &operator=(const Task &) = delete;

    // Does a bounded piece of work. It may be called for no reason.
    virtual void run() = 0;
    // What ring() does if it gets the lock.
    virtual void answer_bell() { run(); }
    // Whether an exit could lose an ack that a peer's request waits for.
    [[nodiscard]] virtual bool owes_ack() const { return false; }

    void wake();
    // Neither sets a timer for Time::max() or ZW_NEVER.
    void wake_by(Time when);
    void wake_by(uint64_t when) { wake_by(Time(1ns * std::min<uint64_t>(when, INT64_MAX))); }
    // Never waits.
    void ring();

    // Runs once each task that is ready, rung or due. Not for a task to call.
    static void run_all(Time now = Clock::now());
    static bool any_is_ready();
    static bool any_is_rung();
    static bool any_owes_ack();
    static Time first_due();

private:
    using Timers = std::multimap<Time, Task *>;
    struct Schedule;

    static Schedule &schedule();
    static void collect_bells();
    void clear_timer();

    std::list<Task *>::iterator place_; // among the ready or the idle
    bool ready_ = false;
    Timers::node_type spare_timer_; // while none is set, so that setting one needs no memory
    Timers::iterator timer_;
    std::atomic<bool> rung_{false};
    Task *next_rung_ = nullptr;
};

} // namespace zwarp::user
