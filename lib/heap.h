// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Memory for a library's own operator new. A signal handler may wait for the sockets layer, and so for
// the engine, while its thread is in malloc(). So what `new` makes under their locks is not malloc's.
// Only making and destroying verbs objects, and exceptions, still call it there.
#pragma once

#include <cstddef>

namespace zwarp::heap {

// In any thread, and it waits for no other. Throws std::bad_alloc.
void *allocate(size_t size, bool has_lock);
// In any thread.
void release(void *memory) noexcept;

} // namespace zwarp::heap
