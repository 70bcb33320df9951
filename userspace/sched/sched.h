// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Who looks at the sockets: a program that polls, or else the progress thread.
#pragma once

#include <cstdint>

namespace zwarp::user::sched {

// For a program that has found its CQ empty: does the engine's work, unless another thread is at it.
void poll();
// Ends the thread's sleep, unless it has left the work to a poller.
void rouse();

// The rest need the lock.
void start();
// Before the lock is released: somebody has to do what its holder leaves.
void pass_on_work();
// How often a program has polled in vain.
uint64_t polls();
// While a CQ is armed, its program may go to sleep at any moment.
void count_armed(int change);
// In a forked child.
void forget_thread();

} // namespace zwarp::user::sched
