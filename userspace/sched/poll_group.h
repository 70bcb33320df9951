// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Tasks that share a lock, an epoll set and timers. QPs are in the group of their CQs and SRQ, so
// threads that use different ones never meet. What is not on the data path is in the control group.
#pragma once

#include <span>

#include "lib/stripe.h"
#include "userspace/sched/epoll.h"
#include "userspace/sched/sched.h"

namespace zwarp::user {

// Groups are used again, and never freed. Each takes a descriptor, so beyond their limit they are shared.
class alignas(stripe::alignment) PollGroup {
public:
    static constexpr unsigned limit = 256;

    // These four need no lock.
    static PollGroup &control() { return all()[0]; }
    // Those that have been used so far.
    static std::span<PollGroup> all();
    [[nodiscard]] unsigned index() const { return this - &control(); }
    // Leaves the task for the group's next holder.
    void note_bell(Task &task);

    // These need the engine's lock alone.
    static void run_all();
    // Also those that are held back, since their memory is about to go.
    static void send_requests_with(uint32_t key);
    static bool any_owes_ack();

    // Runs once each task that is ready, rung or due, as far as the lock allows. Not for a task to call.
    // Returns whether there was any.
    bool run(Time time);
    [[nodiscard]] bool has_work() const { return !ready_.empty() || last_rung_.load() != nullptr; }
    [[nodiscard]] Time first_due() const { return timers_.empty() ? Time::max() : timers_.begin()->first; }

    EpollSet descriptors{*this};
    sched::Turns turns;
    // When the work under way began, which spares small messages several readings of the clock.
    Time now;
    // A task is ready, and is not on the data path.
    std::atomic<bool> needs_lock{false};
    // A QP may be holding a request back.
    bool holds_requests = false;

private:
    friend class Task;

    static PollGroup &least_used();
    [[nodiscard]] size_t size() const { return idle_.size() + ready_.size(); }
    void absorb(PollGroup &other);
    void adopt(Task &task);
    void collect_bells();
    void clear_timer(Task &task);

    std::list<Task *> idle_, ready_;
    Task::Timers timers_;
    std::atomic<Task *> last_rung_{nullptr};
};

} // namespace zwarp::user
