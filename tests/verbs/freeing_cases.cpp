// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A region keeps its pages when the C library takes them back. The cases under "freeing/" need an
// allocator that gives memory back to the kernel at once.
#include <algorithm>
#include <future>

#include <malloc.h>

#include "cases.h"
#include "pinned.h"

namespace verbs_test {
namespace {

using Block = std::unique_ptr<void, Destroy<std::free>>;

// The whole pages of a block that lie well clear of what an allocator writes to when it is free.
Bytes inside(const Block &block, std::size_t length)
{
    const std::size_t gap = -reinterpret_cast<std::uintptr_t>(block.get()) % page;

    return bytes_at(block.get(), length).subspan(gap + page, length - 3 * page);
}

// Allocates until a block has some of these addresses.
void expect_apart_from_next_block(Pinned &region, Bytes freed, std::size_t length)
{
    std::vector<Block> blocks;

    while (blocks.size() < 1000) {
        const Bytes next = bytes_at(blocks.emplace_back(std::malloc(length)).get(), length);

        if (next.data() < freed.data() + freed.size() && freed.data() < next.data() + length)
            return expect_apart(region, next);
    }
    fail("the addresses were not used again");
}

// More than glibc ever takes from a heap, unless that has the room already.
constexpr std::size_t large_block = 33 * mib;

void freed_block(const Rig &rig)
{
    const Link link(rig);
    Block block(std::malloc(large_block));
    const Bytes bytes = inside(block, large_block).subspan(large_block / 2, size);
    Pinned region(link, bytes);

    block.reset();
    expect_apart_from_next_block(region, bytes, large_block);
}

void reallocated_block(const Rig &rig)
{
    const Link link(rig);
    Block block(std::malloc(large_block));
    const Bytes bytes = inside(block, large_block).subspan(large_block / 2, size);
    Pinned region(link, bytes);

    for (std::size_t length = 2 * large_block; inside(block, length).data() + large_block / 2 == bytes.data();
         length *= 2)
        block.reset(std::realloc(block.release(), length));
    expect_apart_from_next_block(region, bytes, large_block);
}

void trim_heap(const Link &link)
{
    constexpr std::size_t length = 96 * kib;
    std::vector<Block> blocks(32);

    for (Block &each : blocks)
        each.reset(std::malloc(length));

    const Bytes bytes = inside(blocks[blocks.size() / 2], length);
    // From another thread, so that nothing is allocated above the blocks.
    Pinned region = std::async(std::launch::async, [&] { return Pinned(link, bytes); }).get();

    blocks.clear();
    malloc_trim(0);
    expect_apart_from_next_block(region, bytes, length);
}

void trimmed_heap(const Rig &rig)
{
    trim_heap(Link(rig));
}

void trimmed_arena(const Rig &rig)
{
    const Link link(rig);

    std::async(std::launch::async, trim_heap, std::cref(link)).get();
}

// The C library discards most of a stack as its thread ends, and gives it to the next.
void stack_of_a_thread(const Rig &rig)
{
    const Link link(rig);
    std::optional<Pinned> region;
    const auto on_a_stack = [&] {
        alignas(page) std::array<std::uint8_t, 2 * size> stack;
        const Bytes deep = Bytes(stack).first(size);

        if (!region) {
            region.emplace(link, deep);
            return;
        }
        require(reinterpret_cast<std::uintptr_t>(deep.data()) == region->remote().address,
                "the stack was not used again");
        expect_apart(*region, deep);
    };

    for (int threads = 0; threads < 2; threads++)
        std::async(std::launch::async, on_a_stack).get();
}

void small_block_inside(const Rig &rig)
{
    constexpr std::size_t length = 64;
    const Link link(rig);
    const Region source(link.active.pd(), length);
    std::vector<Block> blocks(200);

    for (Block &each : blocks)
        each.reset(std::malloc(length));
    std::ranges::sort(blocks);

    const auto address = [](const Block &block) { return reinterpret_cast<std::uintptr_t>(block.get()); };
    const auto pair = std::ranges::adjacent_find(
        blocks, [&](const Block &one, const Block &next) { return address(next) - address(one) < page; });

    require(pair != blocks.end(), "no two blocks are neighbours");

    const Mr mr(created(ibv_reg_mr(link.passive.pd(), pair[0].get(),
                                   address(pair[1]) + length - address(pair[0]), all_rights),
                        "ibv_reg_mr"));

    pair[0].reset();
    source.fill(3);
    link.active.post({1, IBV_WR_RDMA_WRITE, source.sges(), {address(pair[1]), mr->rkey}});
    link.active.expect_send(1);
    settle(link.active, link.passive);
    require(match_pattern(bytes_at(pair[1].get(), length), 3) == length, "the Write did not arrive");
}

} // namespace

Cases freeing_cases()
{
    return {
        {"unmapping/stack", stack_of_a_thread}, {"freeing/free", freed_block},
        {"freeing/realloc", reallocated_block}, {"freeing/heap", trimmed_heap},
        {"freeing/arena", trimmed_arena},       {"freeing/small-block", small_block_inside},
    };
}

} // namespace verbs_test
