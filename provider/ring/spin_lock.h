// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <sched.h>

#include <atomic>

namespace zwarp {

// For sections that are nearly always short. Uncontended, it costs one atomic
// instruction, half as many as a mutex.
class SpinLock {
public:
    void lock()
    {
        while (held_.exchange(true, std::memory_order_acquire))
            [[unlikely]] wait();
    }

    void unlock() { held_.store(false, std::memory_order_release); }

private:
    [[gnu::cold, gnu::noinline]] void wait() const
    {
        constexpr unsigned patience = 256;

        // A holder that takes this long has probably lost its CPU, maybe to us.
        for (unsigned spins = 0; held_.load(std::memory_order_relaxed); spins++) {
            if (spins >= patience)
                sched_yield();
        }
    }

    std::atomic<bool> held_{false};
};

} // namespace zwarp
