// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <ctime>

#include "lib/futex.h"
#include "lib/stripe.h"

namespace zwarp {

// A reader-writer lock whose readers write to no common memory. A writer keeps new readers out while
// it waits, but not for long: a reader that is stuck, as in a page fault, must not stop the others.
class BigReaderLock {
public:
    bool try_lock_shared()
    {
        if (is_closed())
            return false;
        stripes_[stripe::mine()].readers++;
        if (!closed_)
            return true;
        unlock_shared();
        return false;
    }

    void lock_shared()
    {
        if (try_lock_shared())
            return;
        writers_.lock();
        stripes_[stripe::mine()].readers++;
        writers_.unlock();
    }

    void unlock_shared()
    {
        std::atomic<unsigned> &readers = stripes_[stripe::mine()].readers;

        if (--readers == awaited) [[unlikely]] {
            readers &= ~awaited;
            bare_syscall(SYS_futex, &readers, FUTEX_WAKE_PRIVATE, INT_MAX);
        }
    }

    bool try_lock()
    {
        if (first_reader() != nullptr || !writers_.try_lock())
            return false;
        closed_ = true;
        if (first_reader() == nullptr)
            return true;
        unlock();
        return false;
    }

    void lock()
    {
        // Readers that are only slow, or wait for a CPU, need more patience each time.
        for (std::chrono::milliseconds patience = least_patience; Stripe *busy = close(patience);
             patience *= 2)
            busy->await(nullptr);
    }

    // Gives up on a reader that is stuck, and at once if that has kept a writer waiting before.
    bool lock_unless_stuck()
    {
        const auto is_stuck = [](const Stripe &each) { return each.readers > awaited; };

        return std::none_of(stripes_.begin(), stripes_.begin() + stripe::in_use(), is_stuck) &&
               close(4 * least_patience) == nullptr;
    }

    void unlock()
    {
        closed_ = false;
        writers_.unlock();
    }

    // Whether a writer has it, or is about to.
    [[nodiscard]] bool is_closed() const { return closed_.load(std::memory_order_relaxed); }

    // In a forked child, which has only the calling thread.
    void forget_others(bool as_reader, bool as_writer)
    {
        for (Stripe &each : stripes_)
            each.readers = 0;
        stripes_[stripe::mine()].readers = as_reader ? 1 : 0;
        if (!as_writer)
            unlock();
    }

private:
    static constexpr unsigned awaited = 1U << 31U;
    static constexpr std::chrono::milliseconds least_patience{10};

    struct alignas(stripe::alignment) Stripe {
        [[nodiscard]] bool is_empty() const { return (readers & ~awaited) == 0; }

        // Returns false if the time has run out.
        bool await(const timespec *limit)
        {
            constexpr int spins = 2000;

            for (int left = spins; left != 0; left--) {
                if (is_empty())
                    return true;
            }

            const unsigned seen = readers |= awaited;

            return seen == awaited ||
                   bare_syscall(SYS_futex, &readers, FUTEX_WAIT_PRIVATE, seen, limit) != -ETIMEDOUT;
        }

        std::atomic<unsigned> readers{0};
    };

    // Takes the lock, or returns a stripe whose readers have taken too long.
    Stripe *close(std::chrono::milliseconds patience)
    {
        const timespec limit{patience.count() / 1000, patience.count() % 1000 * 1000000};
        Stripe *busy = nullptr;

        writers_.lock();
        closed_ = true;
        do
            busy = first_reader();
        while (busy != nullptr && busy->await(&limit));
        if (busy != nullptr)
            unlock();
        return busy;
    }

    Stripe *first_reader()
    {
        for (unsigned index = 0; index < stripe::in_use(); index++) {
            if (!stripes_[index].is_empty())
                return &stripes_[index];
        }
        return nullptr;
    }

    std::array<Stripe, stripe::count> stripes_;
    std::atomic<bool> closed_{false};
    Futex writers_;
};

} // namespace zwarp
