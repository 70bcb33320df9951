// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The layer's own operator new, which the program does not see.
#include "lib/heap.h"
#include "sockets/base/gate.h"

void *operator new(size_t size)
{
    return zwarp::heap::allocate(size, zwarp::sockets::Entered::by_this_thread());
}

void operator delete(void *memory) noexcept
{
    zwarp::heap::release(memory);
}

void operator delete(void *memory, size_t /*size*/) noexcept
{
    zwarp::heap::release(memory);
}
