// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>

#include "provider/ring/ring.h"
#include "provider/ring/spin_lock.h"

namespace zwarp {

// The consuming end of a completion ring, for any number of threads.
class CompletionRing {
public:
    void attach(const Ring &ring) { ring_ = ring; }

    // Returns the number of completions, or -EOVERFLOW once an overrun ring is empty.
    int poll(int capacity, ibv_wc *completions)
    {
        // Read before tail, so that an overrun never hides the entries that led to it.
        const uint32_t flags = ring_.flags().load(std::memory_order_acquire);

        // Sequentially consistent, so that it cannot pass an earlier arm().
        if (ring_.tail().load(std::memory_order_seq_cst) != ring_.head().load(std::memory_order_relaxed))
            return take(capacity, completions);
        return (flags & ZW_RING_OVERRUN) != 0 ? -EOVERFLOW : 0;
    }

    void arm(bool solicited_only)
    {
        ring_.arm().fetch_or(solicited_only ? ZW_ARM_SOLICITED : ZW_ARM_ANY, std::memory_order_seq_cst);
    }

    // Drops one QP's completions and keeps the order of the rest.
    void discard(uint32_t qp_num);

private:
    int take(int capacity, ibv_wc *completions);
    [[nodiscard]] uint32_t ready(uint32_t head) const;

    Ring ring_;
    SpinLock lock_; // guards head and the entries from there to tail
};

} // namespace zwarp
