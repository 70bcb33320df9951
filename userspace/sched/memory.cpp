// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The engine's own operator new, which the program does not see.
#include "lib/heap.h"
#include "userspace/sched/lock.h"

void *operator new(size_t size)
{
    return zwarp::heap::allocate(size, zwarp::user::lock::is_mine());
}

void operator delete(void *memory) noexcept
{
    zwarp::heap::release(memory);
}

void operator delete(void *memory, size_t /*size*/) noexcept
{
    zwarp::heap::release(memory);
}
