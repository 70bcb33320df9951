// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/sched/process.h"

#include <pthread.h>
#include <unistd.h>

#include "lib/core.h"
#include "userspace/sched/poll_group.h"
#include "userspace/sched/threads.h"

namespace zwarp::user {
namespace {

std::atomic<pid_t> owner; // of the connections
unsigned forks;
thread_local bool locked_for_fork;

// A signal handler may fork in the middle of a verb.
void before_fork()
{
    locked_for_fork = !lock::is_mine();
    if (locked_for_fork) {
        threads::starting.lock();
        lock::take();
    }
}

void after_fork()
{
    if (locked_for_fork) {
        lock::release();
        threads::starting.unlock();
    }
}

void start_afresh()
{
    forks++;
    close_all_descriptors();
    sched::forget_threads();
    lock::forget_others();
    after_fork();
}

bool owes_ack()
{
    const Locked locked;

    PollGroup::run_all();
    return PollGroup::any_owes_ack();
}

// The program may have seen a message whose ack is still behind its own data, and the kernel
// resets a closed socket as soon as the peer sends to it.
[[gnu::destructor]] void ack_at_exit()
{
    const Time deadline = Clock::now() + ZW_ACK_TIME * 1ms;

    // A child may have no connections of its own. A signal handler may call exit() in the middle of a verb.
    if (owner != getpid() || lock::is_mine())
        return;
    error_of([&] {
        while (owes_ack() && Clock::now() < deadline)
            usleep(200);
    });
}

} // namespace

// Hooks run in reverse order before a fork, so this late we take our lock before an allocator's.
void process::watch()
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, [] { pthread_atfork(before_fork, after_fork, start_afresh); });
}

void process::claim()
{
    owner = getpid();
}

unsigned process::generation()
{
    return forks;
}

#ifndef __SANITIZE_ADDRESS__
// AddressSanitizer would stop a program that has any library loaded ahead of its own.
extern "C" const char *__asan_default_options()
{
    return "verify_asan_link_order=0";
}
#endif

} // namespace zwarp::user
