// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Threads that take page faults, which may block for ever. They only bring pages in, and touch no byte,
// so one that is no longer wanted can be left behind.
#pragma once

#include <memory>
#include <vector>

#include "userspace/mem/protection.h"
#include "userspace/sched/task.h"

namespace zwarp::user {

// Since Linux 5.14.
bool can_populate();
// Faults the pages in. Returns false if some are not mapped for such access.
bool populate(Range pages, bool write);

struct Fault {
    Range pages;
    uintptr_t wanted_end = 0; // those up to here may as well come too
    bool write = false;
    // If it has one, nobody waits for it, and it ends when this does.
    std::optional<std::weak_ptr<int>> owner;

    // It is rung at the end. Clearing this needs the engine's lock, shared or not.
    std::atomic<Task *> task{nullptr};
    enum Status { pending, done, failed };
    std::atomic<Status> status{pending};
    // Once it is done:
    uintptr_t reached = 0;
    Time done_at;
};

// The latest of a QP's, the oldest first. One frame may need a fault for each SGE.
using Faults = std::vector<std::shared_ptr<Fault>>;

namespace pager {

// Before the first fault, and without the engine's lock.
void start();
// Refuses it if too many of its kind are waiting.
void submit(std::shared_ptr<Fault> fault);

} // namespace pager

} // namespace zwarp::user
