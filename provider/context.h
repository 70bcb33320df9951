// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An open device: its doorbell, and the module's rings that it has mapped.
#pragma once

#include "lib/ring/completion_ring.h"
#include "lib/ring/work_ring.h"
#include "provider/verbs.h"

namespace zwarp {

struct Block;
class PollWord;

struct Context : ibv_context {
    int doorbell_fd;
    // The ring memory that is mapped.
    Block *blocks;
    SpinLock blocks_lock;
    // Those of its CQs, in a circle; see PollWord.
    PollWord *poll_words;
    SpinLock poll_words_lock;
};

// The doorbell is a ZW_DOORBELL_* request, and the number is its queue's.
void ring_doorbell(const ibv_context *context, unsigned long doorbell, uint32_t number);

// Keeps one of the module's rings mapped. Rings that share a block share its mapping.
class Mapping {
public:
    Mapping() = default;
    Mapping(const Mapping &) = delete;
    Mapping &operator=(const Mapping &) = delete;
    ~Mapping();

    // Returns 0 or an errno value; EPROTO if entries of this size would not fit.
    // An earlier mapping goes only when the new one is there.
    int map(ibv_context *context, const zw_ring_info &info, size_t entry_size);

    [[nodiscard]] Ring ring() const { return ring_; }

private:
    Block *block_ = nullptr;
    Ring ring_;
};

CompletionRing &ring_of(ibv_cq *cq);
RecvRing &ring_of(ibv_srq *srq);

} // namespace zwarp
