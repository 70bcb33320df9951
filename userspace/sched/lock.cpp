// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/sched/lock.h"

#include <pthread.h>

#include <atomic>
#include <mutex>

#include "userspace/sched/process.h"
#include "userspace/sched/sched.h"

namespace zwarp::user {
namespace {

constinit std::mutex mutex;
std::atomic<unsigned> waiters;
int holders_cancel_state;
// Set from before the mutex is taken until after it is released, for a signal handler to see.
[[gnu::tls_model("initial-exec")]] thread_local volatile bool holding;

} // namespace

void lock::take()
{
    holding = true;
    waiters++;
    mutex.lock();
    waiters--;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &holders_cancel_state);
}

// A poller would take the lock again before a waiter has woken, time after time.
bool lock::try_take()
{
    if (holding || is_wanted())
        return false;
    holding = true;
    if (!mutex.try_lock()) {
        holding = false;
        return false;
    }
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &holders_cancel_state);
    return true;
}

void lock::release()
{
    const int cancel_state = holders_cancel_state;

    sched::pass_on_work();
    mutex.unlock();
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
