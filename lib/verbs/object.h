// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the objects that verbs hand out have in common.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

namespace zwarp {

// `new` yields null when memory runs out. Nothing throws, and C programs are
// spared loading the C++ run-time library.
struct Object {
    static void *operator new(size_t size) noexcept { return std::malloc(size); }
    static void operator delete(void *memory) noexcept { std::free(memory); }
};

// The result of a verb that could not create its object.
inline std::nullptr_t no_object(int error)
{
    errno = error;
    return nullptr;
}

// A program may still hold an event that points at a queue being destroyed.
// Waits until its count of acknowledgements has caught up with the kernel's.
template <typename Queue>
void await_acknowledgements(Queue &queue, const uint32_t &acknowledged, uint32_t reported)
{
    pthread_mutex_lock(&queue.mutex);
    while (static_cast<int32_t>(reported - acknowledged) > 0)
        pthread_cond_wait(&queue.cond, &queue.mutex);
    pthread_mutex_unlock(&queue.mutex);
}

} // namespace zwarp
