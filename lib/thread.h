// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Starts a library's own thread in someone else's program.
#pragma once

#include <pthread.h>

#include <csignal>

#include "lib/error.h"

namespace zwarp {

// Those on which the calling thread may run.
int usable_cpus();

// The name must be one that thread.cpp knows.
// Returns once the thread runs. Until then a sanitizer may be allocating for it, under locks that
// a child of fork() would find taken for ever.
void start_thread(const char *name, void (*serve)(void *), void *owner);

template <auto serve, typename Owner>
void start_thread(const char *name, Owner &owner)
{
    start_thread(
        name, [](void *given) { (static_cast<Owner *>(given)->*serve)(); }, &owner);
}

} // namespace zwarp
