// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An open device.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>

#include "lib/ring/spin_lock.h"
#include "uapi/zwarp_abi.h"

namespace zwarp {

struct Block;

struct Context : ibv_context {
    int doorbell_fd;
    zw_busy_poll *busy_poll; // read-only
    // The ring memory that is mapped; see mapping.cpp.
    Block *blocks;
    SpinLock blocks_lock;
};

// Whether the module has work for a thread that would only wait.
inline bool wants_busy_poll(const ibv_context *context)
{
    const std::atomic_ref flags(static_cast<const Context *>(context)->busy_poll->flags);

    return (flags.load(std::memory_order_acquire) & ZW_BUSY_POLL_WORK) != 0;
}

int open_context(ibv_context *context);
void close_context(ibv_context *context);

// The doorbell is a ZW_DOORBELL_* request, and the number is its queue's.
void ring_doorbell(const ibv_context *context, unsigned long doorbell, uint32_t number);

} // namespace zwarp
