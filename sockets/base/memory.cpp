// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The layer's own operator new. A signal handler may call the layer while its thread is in malloc(),
// so what is allocated under the lock comes from lists of the layer's. Any thread may give a block
// back, but only the lock's holder takes one, which makes the lists safe without another lock.
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <new>

#include "sockets/base/sched.h"

namespace zwarp::sockets {
namespace {

// In front of each allocation.
struct alignas(std::max_align_t) Block {
    size_t size; // with this header, or 0 if it is malloc's
    Block *next;
};

constexpr size_t slab_size = 64 << 10;

// For each power of two.
constinit std::array<std::atomic<Block *>, std::bit_width(slab_size)> free_lists{};

std::atomic<Block *> &list_for(size_t size)
{
    return free_lists[std::countr_zero(size)];
}

void give_back(Block *block)
{
    std::atomic<Block *> &list = list_for(block->size);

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

Block *take(size_t least)
{
    if (least > slab_size)
        return new (map(least)) Block{least, nullptr};

    const size_t size = std::bit_ceil(least);
    std::atomic<Block *> &list = list_for(size);

    if (list.load() == nullptr) {
        char *slab = map(slab_size);

        for (size_t offset = 0; offset < slab_size; offset += size)
            give_back(new (slab + offset) Block{size, nullptr});
    }

    Block *block = list.load();

    while (!list.compare_exchange_weak(block, block->next)) {
    }
    return block;
}

Block *take_from_malloc(size_t size)
{
    void *room = malloc(size);

    if (room == nullptr)
        throw std::bad_alloc();
    return new (room) Block{0, nullptr};
}

} // namespace
} // namespace zwarp::sockets

using zwarp::sockets::Block;

void *operator new(size_t size)
{
    using namespace zwarp::sockets;

    return (Locked::by_this_thread() ? take : take_from_malloc)(size + sizeof(Block)) + 1;
}

void operator delete(void *memory) noexcept
{
    if (memory == nullptr)
        return;

    Block *block = static_cast<Block *>(memory) - 1;

    if (block->size == 0)
        free(block);
    else if (block->size > zwarp::sockets::slab_size)
        munmap(block, block->size);
    else
        zwarp::sockets::give_back(block);
}

void operator delete(void *memory, size_t /*size*/) noexcept
{
    operator delete(memory);
}
