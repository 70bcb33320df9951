// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Work is cut into tasks, which run in whichever thread has locked their poll group: a poster, a
// poller or a progress thread. A thread that has the engine's lock alone has all groups.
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

class PollGroup;

// Making, joining and destroying one need the engine's lock alone.
class Task {
public:
    // It starts in the control group.
    Task();
    virtual ~Task();
    Task(const Task &) = delete;
    Task &operator=(const Task &) = delete;

    // Does a bounded piece of work. It may be called for no reason.
    virtual void run() = 0;
    // Whether that now touches only its own group. Otherwise it needs the engine's lock alone.
    [[nodiscard]] virtual bool is_on_data_path() const { return false; }
    // What ring_doorbell() does if it gets the group.
    virtual void answer_bell() { run(); }
    // Whether an exit could lose an ack that a peer's request waits for, or a request that is held back.
    [[nodiscard]] virtual bool owes_ack() const { return false; }
    // Sends what it has held back, if that needs this key. Returns whether it still holds anything.
    virtual bool stop_holding_for(uint32_t /*key*/) { return false; }
    // Whether its program may be asleep until it has run.
    [[nodiscard]] virtual bool is_armed() const { return false; }

    void wake();
    // Neither sets a timer for Time::max() or ZW_NEVER.
    void wake_by(Time when);
    void wake_by(uint64_t when) { wake_by(Time(1ns * std::min<uint64_t>(when, INT64_MAX))); }
    // Needs no lock, and never waits.
    void ring_doorbell();

    // From now on the two have one group, and not the control group.
    void join(Task &other);
    // Without the engine's lock, it may have another by the time this returns.
    [[nodiscard]] PollGroup &group() const { return *group_.load(std::memory_order_acquire); }

private:
    friend class PollGroup;
    using Timers = std::multimap<Time, Task *>;

    std::atomic<PollGroup *> group_;
    std::list<Task *>::iterator place_; // among the ready or the idle
    bool ready_ = false;
    Timers::node_type spare_timer_; // while none is set, so that setting one needs no memory
    Timers::iterator timer_;
    std::atomic<bool> rung_{false};
    Task *next_rung_ = nullptr;
};

} // namespace zwarp::user
