// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Who works for a poll group: a thread that posts or polls, or else a progress thread.
#pragma once

#include "lib/core.h"
#include "userspace/sched/task.h"

namespace zwarp::user::sched {

// A group's part of that. Only the atomic members are used without its lock.
struct Turns {
    std::atomic<unsigned> lock{0};
    std::atomic<bool> watched{false};     // by the progress threads
    std::atomic<bool> standing_by{false}; // they leave it to its pollers
    std::atomic<Time> due{Time::max()};   // for them to look at it
    std::atomic<Time> last_poll{}, last_busy{};
    std::atomic<int> armed{0};

    bool changed = false; // by the holder of the engine's lock
    PollGroup *next_changed = nullptr;
    uint64_t polls = 0;
    unsigned streak = 0; // of polls
    unsigned unpolled_rounds = 0;
    Time last_post, standby_since, distrusted_until;
    Clock::duration distrust{};
    zw_backoff thread_polling{};
    unsigned thread_finds = 0;
    Time thread_polls_until;
};

// For a program that has found its CQ empty: does the group's work, unless another thread is at it.
void poll(PollGroup &group);
// Has a progress thread come, unless the group is left to its pollers.
void rouse(PollGroup &group);
// While a CQ is armed, its program may go to sleep at any moment.
void count_armed(PollGroup &group, int change);

// For the progress threads. The first returns whether there may be more to do.
bool serve(PollGroup &group, bool may_go_on);
void check_due_groups();

// These need the group's lock. With the first, it may have new work.
void note_change(PollGroup &group);
void expect_no_polls(PollGroup &group);
void note_input(PollGroup &group);
void note_posting(PollGroup &group, Time end);
// These need the engine's lock alone. Before that is released, somebody has to be found for what is left.
void pass_on_work();
// The group has no tasks any more.
void retire(PollGroup &group);
// In a forked child.
void forget_threads();

} // namespace zwarp::user::sched
