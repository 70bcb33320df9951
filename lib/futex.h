// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <linux/futex.h>

#include <atomic>

#include "lib/bare_syscall.h"

namespace zwarp {

// A mutex. Not pthread's: a thread discards its stack after ThreadSanitizer has forgotten it, and
// would crash in that one's interceptor.
class Futex {
public:
    bool try_lock()
    {
        State seen = unlocked;

        return state_.compare_exchange_strong(seen, locked);
    }

    void lock()
    {
        if (try_lock())
            return;
        while (state_.exchange(contended) != unlocked)
            bare_syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, contended);
    }

    void unlock()
    {
        if (state_.exchange(unlocked) == contended)
            bare_syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1);
    }

private:
    enum State : int { unlocked, locked, contended };

    std::atomic<State> state_{unlocked};
};

} // namespace zwarp
