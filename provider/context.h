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
    // Read-only, and null if the module has none.
    zw_agenda *agenda;
    // The ring memory that is mapped; see mapping.cpp.
    Block *blocks;
    SpinLock blocks_lock;
};

// Whether the module has work for a thread that would only wait.
inline bool wants_visit(const ibv_context *context)
{
    zw_agenda *agenda = static_cast<const Context *>(context)->agenda;

    return agenda != nullptr &&
           (std::atomic_ref(agenda->flags).load(std::memory_order_acquire) & ZW_AGENDA_WORK) != 0;
}

int open_context(ibv_context *context);
void close_context(ibv_context *context);

// The doorbell is a ZW_DOORBELL_* request, and the number is its queue's.
void ring_doorbell(const ibv_context *context, unsigned long doorbell, uint32_t number);

} // namespace zwarp
