// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/ring/completion_ring.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <span>
#include <utility>

#include "lib/checkers.h"

namespace zwarp {
namespace {

void read_entry(ibv_wc &completion, const zw_completion_entry &entry)
{
    completion = {};
    completion.wr_id = entry.wr_id;
    completion.status = static_cast<ibv_wc_status>(entry.status);
    completion.opcode = static_cast<ibv_wc_opcode>(entry.opcode);
    completion.vendor_err = entry.vendor_error;
    completion.byte_len = entry.length;
    completion.invalidated_rkey = entry.invalidated_rkey; // or the immediate data
    completion.qp_num = entry.qp_num;
    completion.src_qp = entry.source_qp % (1U << ZW_SL_SHIFT);
    completion.sl = entry.source_qp >> ZW_SL_SHIFT;
    completion.wc_flags = entry.flags;
}

void read_entry(zw_completion_entry &copy, const zw_completion_entry &entry)
{
    copy = entry;
}

} // namespace

void QueueTable::add(Queue &queue)
{
    if (++count_ > 2 * size_)
        grow();
    link(queue);
}

void QueueTable::remove(const Queue &queue)
{
    Queue **place = &bucket(queue.number);

    while (*place != &queue)
        place = &(*place)->next;
    *place = queue.next;
    count_--;
}

void QueueTable::link(Queue &queue)
{
    queue.next = std::exchange(bucket(queue.number), &queue);
}

// Without memory, the chains only get longer.
void QueueTable::grow()
{
    const std::span old(buckets_, size_);
    auto *larger = static_cast<Queue **>(std::calloc(4 * old.size(), sizeof(void *)));

    if (larger == nullptr)
        return;
    buckets_ = larger;
    size_ *= 4;
    for (Queue *queue : old) {
        while (queue != nullptr)
            link(*std::exchange(queue, queue->next));
    }
    release(old.data());
}

void QueueTable::release(Queue **buckets) const
{
    if (buckets != &first_bucket_)
        std::free(static_cast<void *>(buckets));
}

void CompletionRing::add(QueueTable::Queue &queue)
{
    const std::lock_guard guard(lock_);

    queues_.add(queue);
}

void CompletionRing::remove(const QueueTable::Queue &queue)
{
    const std::lock_guard guard(lock_);

    queues_.remove(queue);
}

// When a device is removed the kernel may put other pages behind its mappings.
// Indices that make no sense then count as an empty ring.
uint32_t CompletionRing::ready(uint32_t head) const
{
    // Sequentially consistent, so that it cannot pass an earlier arm().
    const uint32_t count = ring_.tail().load(std::memory_order_seq_cst) - head;

    return count <= ring_.entries() ? count : 0;
}

void CompletionRing::note_busy_poll()
{
    seen_busy_poll_.store(ring_.busy_poll().load(std::memory_order_acquire), std::memory_order_relaxed);
}

uint32_t CompletionRing::peek_busy_poll()
{
    const std::unique_lock guard(lock_, std::try_to_lock);

    return guard ? ring_.busy_poll().load(std::memory_order_relaxed) : 0;
}

template <typename Completion>
int CompletionRing::take(int capacity, Completion *completions)
{
    const std::lock_guard guard(lock_);

    // Before tail: the work may have come with a completion, which must not wait for it.
    note_busy_poll();

    // Read before tail, so that an overrun never hides the entries that led to it.
    const uint32_t flags = ring_.flags().load(std::memory_order_acquire);
    const uint32_t head = ring_.head().load(std::memory_order_relaxed);
    const uint32_t waiting = ready(head);

    if (waiting == 0)
        return (flags & ZW_RING_OVERRUN) != 0 ? -EOVERFLOW : 0;

    const uint32_t count = std::min(waiting, static_cast<uint32_t>(std::max(capacity, 0)));

    tsan::acquire(&tsan::wire);
    for (uint32_t i = 0; i < count; i++) {
        const auto entry = ring_.at<zw_completion_entry>(head + i);

        read_entry(completions[i], entry);
        // First, since another thread may post to a freed slot, and need this room at once.
        ring_.head().store(head + i + 1, std::memory_order_release);
        queues_.free_slots(entry);
    }
    return static_cast<int>(count);
}

int CompletionRing::poll(int capacity, ibv_wc *completions)
{
    return take(capacity, completions);
}

int CompletionRing::poll(zw_completion_entry &entry)
{
    return take(1, &entry);
}

uint32_t CompletionRing::arm(bool solicited_only)
{
    const std::lock_guard guard(lock_);

    ring_.arm().fetch_or(solicited_only ? ZW_ARM_SOLICITED : ZW_ARM_ANY, std::memory_order_seq_cst);
    note_busy_poll();
    return ready(ring_.head().load(std::memory_order_relaxed));
}

uint32_t CompletionRing::discard(uint32_t number)
{
    const std::lock_guard guard(lock_);
    const uint32_t head = ring_.head().load(std::memory_order_relaxed);
    const uint32_t tail = head + ready(head);
    uint32_t first_kept = tail;
    uint32_t receives = 0;

    // Only head is ours to move, so the survivors close ranks towards tail.
    for (uint32_t index = tail; index != head; index--) {
        const auto &entry = ring_.at<zw_completion_entry>(index - 1);

        if (queue_number(entry) != number)
            ring_.at<zw_completion_entry>(--first_kept) = entry;
        else if (is_receive(entry))
            receives++;
    }
    if (first_kept != head)
        ring_.moved_end().store(tail, std::memory_order_relaxed);
    ring_.head().store(first_kept, std::memory_order_release);
    return receives;
}

} // namespace zwarp
