// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The consuming end of a completion ring.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <mutex>

#include "lib/ring/ring.h"
#include "lib/ring/spin_lock.h"
#include "uapi/zwarp_abi.h"

namespace zwarp {

inline bool is_receive(const zw_completion_entry &entry)
{
    return (entry.opcode & IBV_WC_RECV) != 0;
}

// What an XRC SRQ goes by among QPs' numbers.
constexpr uint32_t srq_queue_number(uint32_t srq_num)
{
    return 1U << 24U | srq_num;
}

// An XRC target may be another process's, so its completions are their SRQs'.
inline uint32_t queue_number(const zw_completion_entry &entry)
{
    return entry.srq_num != 0 ? srq_queue_number(entry.srq_num) : entry.qp_num;
}

// The work queues that complete into a CQ, so that polling can free their slots.
// A hash table of entries that their QPs own, so adding one cannot fail. It has no lock.
class QueueTable {
public:
    struct Queue {
        uint32_t number = 0; // see queue_number()
        bool receives = false;
        std::atomic<uint32_t> *polled = nullptr; // its WorkRing's
        Queue *next = nullptr;
    };

    QueueTable() = default;
    QueueTable(const QueueTable &) = delete;
    QueueTable &operator=(const QueueTable &) = delete;
    ~QueueTable() { release(buckets_); }

    void add(Queue &queue);
    void remove(const Queue &queue);

    // A request frees the unsignalled ones before it too. An SRQ's receives come through many CQs.
    void free_slots(const zw_completion_entry &entry) const
    {
        const bool receives = is_receive(entry);
        const uint32_t number = queue_number(entry);
        const Queue *queue = bucket(number);

        while (queue != nullptr && (queue->number != number || queue->receives != receives))
            queue = queue->next;
        if (queue == nullptr) [[unlikely]]
            return;
        if (receives)
            queue->polled->fetch_add(1, std::memory_order_release);
        else
            queue->polled->store(entry.send_head, std::memory_order_release);
    }

private:
    // The numbers of QPs that share a port may agree in their low bits.
    [[nodiscard]] Queue *&bucket(uint32_t number) const
    {
        constexpr uint32_t golden_ratio = 0x9e3779b9;

        return buckets_[uint64_t{uint32_t{number * golden_ratio}} * size_ >> 32U];
    }

    void link(Queue &queue);
    void grow();
    void release(Queue **buckets) const;

    Queue *first_bucket_ = nullptr;
    Queue **buckets_ = &first_bucket_;
    uint32_t size_ = 1;
    uint32_t count_ = 0;
};

// For any number of threads.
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

    // The ring's busy-poll word, as the latest poll or arm() found it.
    [[nodiscard]] uint32_t seen_busy_poll() const { return seen_busy_poll_.load(std::memory_order_relaxed); }
    // The word as it is now, or 0 if another thread is using the ring.
    uint32_t peek_busy_poll();

    // Drops the completions with this queue number, and keeps the order of the rest. Returns how many were
    // of receives.
    uint32_t discard(uint32_t number);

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
    void note_busy_poll();

    Ring ring_;
    QueueTable queues_;
    std::atomic<uint32_t> seen_busy_poll_{0};
    SpinLock lock_; // guards queues_, ring_, its head, and the entries from there to tail
};

} // namespace zwarp
