// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/context.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <mutex>
#include <utility>

#include "lib/verbs/object.h"
#include "provider/command.h"

namespace zwarp {

int open_context(ibv_context *context)
{
    Context &ours = *static_cast<Context *>(context);
    zw_context_req driver_request{.abi_version = ZW_ABI_VERSION, .reserved = 0};
    zw_context_resp driver_response{};
    uint32_t vectors = 0;

    if (const int error = get_context(context, vectors, &driver_request, &driver_response)) {
        if (error == EOPNOTSUPP)
            (void)std::fprintf(
                stderr,
                "zwarp: cannot open %s: the loaded module and this provider come from different "
                "versions of zwarp. Install both from one version, and reload the module.\n",
                context->device->name);
        return error;
    }

    // The library makes the descriptor for events itself.
    context->num_comp_vectors = static_cast<int>(vectors);
    ours.doorbell_fd = driver_response.doorbell_fd;
    return 0;
}

void close_context(ibv_context *context)
{
    close(static_cast<Context *>(context)->doorbell_fd);
}

// A failure is not the poster's to handle: its requests are in the ring and cannot
// be taken back. It means that the device has gone, which an event reports.
void ring_doorbell(const ibv_context *context, unsigned long doorbell, uint32_t number)
{
    ioctl(static_cast<const Context *>(context)->doorbell_fd, doorbell, static_cast<unsigned long>(number));
}

// A context has some hundreds at most, and the newest is the likeliest to be wanted.
struct Block : Object {
    Context *context;
    Block *older;
    uint64_t number;
    void *memory;
    size_t length;
    size_t rings;
};

namespace {

// Sets errno if it returns null.
Block *hold(Context &context, const zw_ring_info &info)
{
    const std::lock_guard guard(context.blocks_lock);

    for (Block *block = context.blocks; block != nullptr; block = block->older) {
        if (block->number == info.block) {
            block->rings++;
            return block;
        }
    }

    std::unique_ptr<Block> block(
        new Block{{}, &context, context.blocks, info.block, nullptr, info.mmap_length, 1});

    if (!block)
        return no_object(ENOMEM);
    block->memory = mmap(nullptr, block->length, PROT_READ | PROT_WRITE, MAP_SHARED, context.cmd_fd,
                         static_cast<off_t>(info.mmap_offset));
    if (block->memory == MAP_FAILED)
        return nullptr;
    context.blocks = block.release();
    return context.blocks;
}

void release(Block *block)
{
    if (block == nullptr)
        return;

    const std::lock_guard guard(block->context->blocks_lock);
    Block **place = &block->context->blocks;

    if (--block->rings != 0)
        return;
    while (*place != block)
        place = &(*place)->older;
    *place = block->older;
    munmap(block->memory, block->length);
    delete block;
}

} // namespace

Mapping::~Mapping()
{
    release(block_);
}

int Mapping::map(ibv_context *context, const zw_ring_info &info, size_t entry_size)
{
    if (!Ring::holds(info, entry_size))
        return EPROTO;

    Block *block = hold(*static_cast<Context *>(context), info);

    if (block == nullptr)
        return errno;
    release(std::exchange(block_, block));
    ring_ = {static_cast<std::byte *>(block->memory) + info.start, info.entries, info.stride};
    return 0;
}

} // namespace zwarp
