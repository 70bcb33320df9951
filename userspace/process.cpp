// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/process.h"

#include <pthread.h>

#include "userspace/descriptor.h"
#include "userspace/engine.h"

namespace zwarp::user {
namespace {

std::atomic<bool> watching;
unsigned forks;
thread_local bool locked_for_fork;

// A signal handler may fork in the middle of a verb.
void before_fork()
{
    locked_for_fork = !lock::is_mine();
    if (locked_for_fork)
        lock::take();
}

void after_fork()
{
    if (locked_for_fork)
        lock::release();
}

void start_afresh()
{
    forks++;
    descriptors::close_all();
    engine::forget_thread();
    lock::forget_waiters();
    after_fork();
}

// The program may have seen a Write in its memory before the pass that placed it has confirmed it.
[[gnu::destructor]] void finish_pass_at_exit()
{
    // A signal handler may call exit() in the middle of a verb.
    if (watching && !lock::is_mine())
        locked_verb([] { Task::run_all(); });
}

} // namespace

// Hooks run in reverse order before a fork, so this late we take our lock before an allocator's.
void process::watch()
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, [] {
        pthread_atfork(before_fork, after_fork, start_afresh);
        watching = true;
    });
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
