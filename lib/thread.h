// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Starts a library's own thread in someone else's program.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <csignal>

#include "lib/error.h"
#include "lib/last_thread.h"

namespace zwarp {

// The name must be one that last_thread.cpp knows.
// Returns once the thread runs. Until then a sanitizer may be allocating for it, under locks that
// a child of fork() would find taken for ever.
template <auto serve, typename Owner>
void start_thread(const char *name, Owner &owner)
{
    struct Launch {
        Owner &owner;
        std::atomic<bool> running;
    } launch{owner, false};
    const auto run = [](void *argument) -> void * {
        Launch &given = *static_cast<Launch *>(argument);
        Owner &server = given.owner;

        given.running = true;
        (server.*serve)();
        return nullptr;
    };
    sigset_t all;
    sigset_t before;
    pthread_t thread{};

    // The program's signals are for its own threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(&thread, nullptr, run, &launch);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    require(error == 0, error, "no thread can be started");
    pthread_setname_np(thread, name);
    pthread_detach(thread);
    while (!launch.running)
        sched_yield();
    last_thread::watch();
}

} // namespace zwarp
