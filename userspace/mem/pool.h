// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Nodes for containers that change while the program's allocator may hold its locks.
#pragma once

#include <sys/mman.h>

#include <utility>

#include "lib/bare_syscall.h"
#include "userspace/mem/protection.h"

namespace zwarp::user {

// The addresses that a call is about to act on. The kernel may put a new mapping in a hole among
// them, where the call would take it too.
struct Claimed {
    [[nodiscard]] bool overlaps(uintptr_t start, size_t size) const
    {
        const auto meets = [&](Range range) { return start < range.end && range.start < start + size; };

        return meets(first) || meets(second);
    }

    Range first{}, second{};
};

// Asks for more and more room, until it no longer fits the hole.
inline long map_anonymous(size_t size, const Claimed &claimed, int protection = PROT_READ | PROT_WRITE)
{
    for (size_t room = size;; room *= 2) {
        const long start = bare_syscall(mmap_call, 0, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (has_failed(start))
            return start;

        // The top borders on the last mapping, with which it may merge.
        const auto top = static_cast<long>(start + room - size);
        const long result =
            claimed.overlaps(top, size) ? -EEXIST : bare_syscall(SYS_mprotect, top, size, protection);

        if (const size_t spare = result == 0 ? room - size : room; spare != 0)
            bare_syscall(SYS_munmap, start, spare);
        if (result != -EEXIST)
            return result == 0 ? top : result;
    }
}

// Throwing would allocate, so take() cannot fail: its caller reserves first, and does the locking.
class Pool {
public:
    static constexpr size_t node_size = 80;

    [[nodiscard]] bool reserve(size_t nodes, const Claimed &claimed = {})
    {
        const size_t chunk_size = Range::pages_of(0, 16 << 10).size();

        while (count_ < nodes) {
            const bool has_room =
                !room_.empty() || find_room(room_size, claimed) || find_room(chunk_size, claimed);
            const uintptr_t chunk = room_.start;

            if (!has_room ||
                has_failed(bare_syscall(SYS_mprotect, chunk, chunk_size, PROT_READ | PROT_WRITE)))
                return false;
            room_.start += chunk_size;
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
    // Addresses are taken far ahead of need. A chunk mapped in the middle of a series of unmappings
    // could land in a hole that one has left, and that a later one covers again.
    static constexpr size_t room_size = 4 << 20;

    bool find_room(size_t size, const Claimed &claimed)
    {
        const long start = map_anonymous(size, claimed, PROT_NONE);

        if (!has_failed(start))
            room_ = Range::pages_of(start, size);
        return !room_.empty();
    }

    Range room_;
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
