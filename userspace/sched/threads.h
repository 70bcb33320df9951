// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The progress threads. Any of them serves any poll group, and there are more as more groups are busy at
// once.
#pragma once

#include "lib/futex.h"
#include "userspace/sched/task.h"

namespace zwarp::user::threads {

// Held while one more is started. A fork has to wait for that: see start_thread().
inline constinit Futex starting;

// These need the engine's lock alone.
void start();
// Between the two, the group's epoll set can be watched.
void add(const PollGroup &group);
void remove(const PollGroup &group);
// In a forked child.
void forget();

// The next event in the group's set, and only that, brings a thread. It needs the group's lock.
void watch(const PollGroup &group, bool wanted);

// These need no lock.
// Those that the process could use when the first thread started.
unsigned cpus();
void request(const PollGroup &group);
// For sched::check_due_groups().
void wake_by(Time when);

} // namespace zwarp::user::threads
