// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/process.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "userspace/descriptor.h"
#include "userspace/engine.h"

namespace zwarp::user {
namespace {

constexpr auto exit_time = 5s;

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

bool has_undelivered_data()
{
    const Locked locked;
    const std::vector<Task *> tasks = Task::list();

    // A QP leaves its last bytes to a new task.
    return std::ranges::count_if(tasks, &Task::wind_up) != 0 || Task::list().size() > tasks.size();
}

// A request that has completed may not have left yet, and the kernel resets a closed socket
// as soon as the peer sends to it.
[[gnu::destructor]] void wind_up_at_exit()
{
    const Time deadline = Clock::now() + exit_time;

    // A signal handler may call exit() in the middle of a verb.
    if (!watching || lock::is_mine())
        return;
    error_of([&] {
        while (has_undelivered_data() && Clock::now() < deadline)
            usleep(200);
    });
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
