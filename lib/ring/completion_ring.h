// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <infiniband/verbs.h>

#include <mutex>

#include "lib/ring/queue_table.h"
#include "lib/ring/ring.h"
#include "lib/ring/spin_lock.h"

namespace zwarp {

// The consuming end of a completion ring, for any number of threads.
class CompletionRing {
public:
    void attach(const Ring &ring) { ring_ = ring; }

    // Between these two, taking one of the queue's completions frees its slots.
    void add(QueueTable::Queue &queue);
    void remove(const QueueTable::Queue &queue);

    // Both return the number of completions, or -EOVERFLOW once an overrun ring is empty.
    int poll(int capacity, ibv_wc *completions);
    int poll(zw_completion_entry &entry);

    // Returns how many completions are waiting.
    uint32_t arm(bool solicited_only);

    // Drops one QP's completions and keeps the order of the rest. Returns how many were of receives.
    uint32_t discard(uint32_t qp_num);

    // Calls change(Ring &) while no other thread touches the ring's memory, and returns its result.
    template <typename Change>
    int replace(Change change)
    {
        lock_.give_way();
        const std::lock_guard guard(lock_);

        return change(ring_);
    }

private:
    template <typename Completion>
    int take(int capacity, Completion *completions);
    [[nodiscard]] uint32_t ready(uint32_t head) const;

    Ring ring_;
    QueueTable queues_;
    SpinLock lock_; // guards queues_, ring_, its head, and the entries from there to tail
};

} // namespace zwarp
