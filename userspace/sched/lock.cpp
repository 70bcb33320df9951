// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What is done under the lock is an adapter's work, which ThreadSanitizer would not see. Nor does it
// see that posters and pollers take the lock: that would order them all, and hide the program's races.
#include "userspace/sched/lock.h"

#include <pthread.h>

#include "lib/big_reader_lock.h"
#include "lib/checkers.h"
#include "userspace/sched/process.h"
#include "userspace/sched/sched.h"

namespace zwarp::user {
namespace {

constinit BigReaderLock engine_lock;

[[gnu::tls_model("initial-exec")]] constinit thread_local struct {
    // Set from before the lock is taken until after it is released, for a signal handler to see.
    volatile bool holding = false;
    bool exclusive = false, shared = false;
    bool tried = false;
    int cancel_state = 0;
} this_thread;

void enter(bool exclusive, bool tried)
{
    (exclusive ? this_thread.exclusive : this_thread.shared) = true;
    this_thread.tried = tried;
    if (tried) {
        tsan::hide_ordering(true);
    } else {
        // Any verb may lead to a completion or an event.
        tsan::release(&tsan::wire);
        tsan::acquire(&engine_lock);
    }
    tsan::hide_accesses(true);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &this_thread.cancel_state);
}

bool try_to_enter(bool exclusive)
{
    if (this_thread.holding)
        return false;
    this_thread.holding = true;
    if (exclusive ? engine_lock.try_lock() : engine_lock.try_lock_shared())
        enter(exclusive, true);
    else
        this_thread.holding = false;
    return this_thread.holding;
}

} // namespace

void lock::take()
{
    this_thread.holding = true;
    engine_lock.lock();
    enter(true, false);
}

bool lock::take_unless_stuck()
{
    this_thread.holding = engine_lock.lock_unless_stuck();
    if (this_thread.holding)
        enter(true, false);
    return this_thread.holding;
}

void lock::share()
{
    this_thread.holding = true;
    engine_lock.lock_shared();
    enter(false, false);
}

bool lock::try_take()
{
    return try_to_enter(true);
}

bool lock::try_share()
{
    return try_to_enter(false);
}

void lock::release()
{
    const int cancel_state = this_thread.cancel_state;
    const bool exclusive = this_thread.exclusive;

    if (exclusive)
        sched::pass_on_work();
    tsan::hide_accesses(false);
    if (this_thread.tried)
        tsan::hide_ordering(false);
    else if (exclusive)
        tsan::release(&engine_lock);
    this_thread.exclusive = this_thread.shared = false;
    if (exclusive)
        engine_lock.unlock();
    else
        engine_lock.unlock_shared();
    this_thread.holding = false;
    pthread_setcancelstate(cancel_state, nullptr);
}

bool lock::is_mine()
{
    return this_thread.holding;
}

bool lock::is_exclusive()
{
    return this_thread.exclusive;
}

void lock::forget_others()
{
    engine_lock.forget_others(this_thread.shared, this_thread.exclusive);
}

template <void (*acquire)()>
Holding<acquire>::Holding()
{
    // A signal handler's exit() runs the program's destructors in the middle of a verb.
    require(!this_thread.holding, EDEADLK);
    process::watch();
    acquire();
}

template class Holding<lock::take>;
template class Holding<lock::share>;

} // namespace zwarp::user
