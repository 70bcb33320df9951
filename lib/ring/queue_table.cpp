// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/ring/queue_table.h"

#include <cstdlib>
#include <span>
#include <utility>

namespace zwarp {

void QueueTable::add(Queue &queue)
{
    if (++count_ > 2 * size_)
        grow();
    link(queue);
}

void QueueTable::remove(const Queue &queue)
{
    Queue **place = &bucket(queue.qp_num);

    while (*place != &queue)
        place = &(*place)->next;
    *place = queue.next;
    count_--;
}

void QueueTable::link(Queue &queue)
{
    queue.next = std::exchange(bucket(queue.qp_num), &queue);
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

} // namespace zwarp
