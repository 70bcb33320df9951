// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Nodes for containers that change while the program's allocator may hold its locks.
#pragma once

#include <sys/mman.h>

#include <utility>

#include "userspace/bare_syscall.h"

namespace zwarp::user {

inline long map_anonymous(size_t size)
{
    return bare_syscall(mmap_call, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Throwing would allocate, so take() cannot fail: its caller reserves first, and does the locking.
class Pool {
public:
    static constexpr size_t node_size = 80;

    [[nodiscard]] bool reserve(size_t nodes)
    {
        constexpr size_t chunk_size = 16 << 10;

        while (count_ < nodes) {
            const long chunk = map_anonymous(chunk_size);

            if (has_failed(chunk))
                return false;
            for (size_t at = 0; at + node_size <= chunk_size; at += node_size)
                give(reinterpret_cast<void *>(chunk + at));
        }
        return true;
    }

    void *take()
    {
        count_--;
        return std::exchange(first_, *static_cast<void **>(first_));
    }

    void give(void *node)
    {
        count_++;
        *static_cast<void **>(node) = std::exchange(first_, node);
    }

private:
    void *first_ = nullptr;
    size_t count_ = 0;
};

constinit inline Pool node_pool;

template <typename Node>
struct Pooled {
    using value_type = Node;

    Pooled() = default;
    template <typename Other>
    explicit Pooled(const Pooled<Other> & /*other*/)
    {
    }

    Node *allocate(size_t /*one*/)
    {
        static_assert(sizeof(Node) <= Pool::node_size);
        return static_cast<Node *>(node_pool.take());
    }

    void deallocate(Node *node, size_t /*one*/) { node_pool.give(node); }
    bool operator==(const Pooled &) const = default;
};

} // namespace zwarp::user
