// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Any thread may give a block back to its arena, but only one at a time takes from that, which makes
// the lists safe. A thread that finds its arena busy moves on to the next, and never waits.
#include "lib/heap.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <new>

#include "lib/checkers.h"
#include "lib/stripe.h"

namespace zwarp::heap {
namespace {

struct Arena;

// In front of each allocation.
struct alignas(std::max_align_t) Block {
    size_t size; // with this header, or 0 if it is malloc's
    union {
        Arena *home;
        Block *next; // while it is free
    };
};

// Larger blocks are mapped singly. A few are kept, since the engine takes one for each unfinished frame.
constexpr size_t slab_size = 64 << 10, largest_kept = 256 << 10;
constexpr int most_kept = 16;

struct alignas(stripe::alignment) Arena {
    // With std::countr_zero, gcc 14 objects to the index for a size of 0.
    std::atomic<Block *> &list_for(size_t size) { return free_lists[__builtin_ctzl(size)]; }
    void give_back(Block *block);
    Block *take(size_t size);

    // For each power of two.
    std::array<std::atomic<Block *>, std::bit_width(largest_kept)> free_lists{};
    std::atomic<int> kept{0};
    std::atomic<bool> busy{false};
};

constinit std::array<Arena, stripe::count> arenas;
[[gnu::tls_model("initial-exec")]] thread_local unsigned last_arena;

void Arena::give_back(Block *block)
{
    std::atomic<Block *> &list = list_for(block->size);

    if (block->size > slab_size)
        kept++;
    block->next = list.load();
    while (!list.compare_exchange_weak(block->next, block)) {
    }
}

char *map(size_t size)
{
    void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (pages == MAP_FAILED)
        throw std::bad_alloc();
    return static_cast<char *>(pages);
}

Block *Arena::take(size_t size)
{
    if (size > largest_kept || (size > slab_size && list_for(size).load() == nullptr))
        return new (map(size)) Block{size, {this}};

    std::atomic<Block *> &list = list_for(size);

    if (list.load() == nullptr) {
        char *slab = map(slab_size);

        lsan::search(slab, slab_size);
        for (size_t offset = 0; offset < slab_size; offset += size)
            give_back(new (slab + offset) Block{size, {this}});
    }

    Block *block = list.load();

    while (!list.compare_exchange_weak(block, block->next)) {
    }
    if (size > slab_size)
        kept--;
    block->home = this;
    return block;
}

Block *take_from_arena(size_t least)
{
    while (arenas[last_arena].busy.exchange(true, std::memory_order_acquire))
        last_arena = (last_arena + 1) % arenas.size();

    const struct Taker {
        ~Taker() { arena.busy.store(false, std::memory_order_release); }
        Arena &arena;
    } taker{arenas[last_arena]};

    return taker.arena.take(least > largest_kept ? least : std::bit_ceil(least));
}

Block *take_from_malloc(size_t size)
{
    void *room = malloc(size);

    if (room == nullptr)
        throw std::bad_alloc();

    auto *block = new (room) Block{0, {nullptr}};

    // valgrind takes a block for possibly lost unless something points to its start.
    valgrind::ask(valgrind::allocated, block + 1, size - sizeof(Block));
    return block;
}

} // namespace

void *allocate(size_t size, bool has_lock)
{
    return (has_lock ? take_from_arena : take_from_malloc)(size + sizeof(Block)) + 1;
}

void release(void *memory) noexcept
{
    if (memory == nullptr)
        return;

    Block *block = static_cast<Block *>(memory) - 1;

    if (block->size == 0) {
        valgrind::ask(valgrind::freed, memory);
        free(block);
    } else if (block->size > largest_kept || (block->size > slab_size && block->home->kept >= most_kept)) {
        munmap(block, block->size);
    } else {
        block->home->give_back(block);
    }
}

} // namespace zwarp::heap
