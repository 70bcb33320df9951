// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The layer's own operator new, which the program does not see.
#include <mutex>

#include "lib/heap.h"
#include "lib/ring/spin_lock.h"
#include "sockets/base/gate.h"

void *operator new(size_t size)
{
    static constinit zwarp::SpinLock lock;

    if (!zwarp::sockets::Entered::by_this_thread())
        return zwarp::heap::allocate(size, false);

    const std::lock_guard guard(lock);

    return zwarp::heap::allocate(size, true);
}

void operator delete(void *memory) noexcept
{
    zwarp::heap::release(memory);
}

void operator delete(void *memory, size_t /*size*/) noexcept
{
    zwarp::heap::release(memory);
}
