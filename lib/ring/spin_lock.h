// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <sched.h>

#include <atomic>

#include "lib/checkers.h"

namespace zwarp {

// For sections that are nearly always short. Uncontended, it costs one atomic
// instruction, half as many as a mutex.
class SpinLock {
public:
    void lock()
    {
        if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
            contend();
        tsan::acquire(this);
    }

    bool try_lock()
    {
        if (held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire))
            return false;
        tsan::acquire(this);
        return true;
    }

    void unlock()
    {
        tsan::release(this);
        held_.store(false, std::memory_order_release);
    }

    // The lock is not fair. Before a long section, this gives those who wait a turn,
    // or a thread that repeats the section could shut them out for good.
    void give_way() const
    {
        const unsigned arrived = arrived_.load(std::memory_order_relaxed);

        while (static_cast<int>(arrived - served_.load(std::memory_order_relaxed)) > 0)
            sched_yield();
    }

private:
    [[gnu::cold, gnu::noinline]] void contend()
    {
        constexpr unsigned most_spins = 256;

        arrived_.fetch_add(1, std::memory_order_relaxed);
        do {
            // A holder that takes this long has probably lost its CPU, maybe to us.
            for (unsigned spins = 0; held_.load(std::memory_order_relaxed); spins++) {
                if (spins >= most_spins)
                    sched_yield();
            }
        } while (held_.exchange(true, std::memory_order_acquire));
        served_.fetch_add(1, std::memory_order_relaxed);
    }

    std::atomic<bool> held_{false};
    // Counts of the threads that have had to wait.
    std::atomic<unsigned> arrived_{0};
    std::atomic<unsigned> served_{0};
};

} // namespace zwarp
