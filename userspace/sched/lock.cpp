// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What is done under the lock is an adapter's work, which ThreadSanitizer would not see. Nor does it
// see that posters and pollers take the lock: that would order them all, and hide the program's races.
#include "userspace/sched/lock.h"

#include <pthread.h>

#include <atomic>
#include <mutex>

#include "lib/checkers.h"
#include "userspace/sched/process.h"
#include "userspace/sched/sched.h"

namespace zwarp::user {
namespace {

constinit std::mutex mutex;
std::atomic<unsigned> waiters;
int holders_cancel_state;
bool holder_tried;
// Set from before the mutex is taken until after it is released, for a signal handler to see.
[[gnu::tls_model("initial-exec")]] thread_local volatile bool holding;

void enter(bool tried)
{
    holder_tried = tried;
    tsan::hide_accesses(true);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &holders_cancel_state);
}

} // namespace

void lock::take()
{
    holding = true;
    waiters++;
    mutex.lock();
    waiters--;
    // Any verb may lead to a completion or an event.
    tsan::release(&tsan::wire);
    enter(false);
}

// A poller would take the lock again before a waiter has woken, time after time.
bool lock::try_take()
{
    if (holding || is_wanted())
        return false;
    holding = true;
    tsan::hide_ordering(true);
    if (!mutex.try_lock()) {
        tsan::hide_ordering(false);
        holding = false;
        return false;
    }
    enter(true);
    return true;
}

void lock::release()
{
    const int cancel_state = holders_cancel_state;
    const bool tried = holder_tried;

    sched::pass_on_work();
    tsan::hide_accesses(false);
    mutex.unlock();
    if (tried)
        tsan::hide_ordering(false);
    holding = false;
    pthread_setcancelstate(cancel_state, nullptr);
}

bool lock::is_mine()
{
    return holding;
}

bool lock::is_wanted()
{
    return waiters.load(std::memory_order_relaxed) != 0;
}

void lock::forget_waiters()
{
    waiters = 0;
}

Locked::Locked()
{
    // A signal handler's exit() runs the program's destructors in the middle of a verb.
    require(!holding, EDEADLK);
    process::watch();
    lock::take();
}

} // namespace zwarp::user
