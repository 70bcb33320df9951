// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A connection's CQ. Those of one device share a completion channel, whose events the progress threads take.
//
// A thread that is busy with a connection polls its CQ, and an event for each completion would only slow
// it. So each thread has a list of the CQs that it has used lately, and polls those while it spins. Any
// other CQ is armed, and costs it nothing.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "sockets/base/sched.h"

namespace zwarp::sockets {

// All but the static functions need the owner's lock.
class Cq : public std::enable_shared_from_this<Cq>, NonCopyable {
public:
    static constexpr unsigned entries = 224;

    Cq(Task &owner, ibv_context *device);
    // A thread's list may keep the object for longer.
    void close();

    [[nodiscard]] ibv_cq *get() const { return cq_; }
    // Takes completions, wakes the owner for them, and returns whether there were any.
    bool poll();
    // Puts it on this thread's list. Returns whether it was on another's.
    bool enlist();
    // The thread whose list it is on, or 0.
    [[nodiscard]] ThreadNumber poller() const { return poller_; }
    // Has the next completion raise an event.
    void arm();
    // For the start and the end of each of the owner's runs.
    void take_event();
    void tend(bool must_arm);

    // These poll this thread's list, or the next on it. They run the owners, and return whether any had work.
    static bool poll_listed();
    static bool poll_next_listed();
    // Takes the events that no progress thread has come to yet, and returns whether there were any.
    static bool take_events();
    // The thread is about to sleep.
    static void arm_listed();

    std::vector<ibv_wc> completions;

private:
    class Channel;
    struct List;

    static bool visit(List &list);
    bool has_fallen_idle();

    Task &owner_;
    const std::weak_ptr<Task> weak_owner_;
    std::shared_ptr<Channel> channel_;
    ibv_cq *cq_ = nullptr;
    // These two are also for those who lack the lock.
    std::atomic<ThreadNumber> poller_ = 0;
    std::atomic<bool> has_event_ = false;
    bool is_armed_ = false, must_arm_ = false, was_used_ = false;
    unsigned idle_polls_ = 0;
    Time next_tick_ = 0;
};

} // namespace zwarp::sockets
