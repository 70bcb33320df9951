// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "lib/ring/completion_ring.h"
#include "provider/context.h"

namespace zwarp {

// A CQ's word in which the module names a QP that has work for a thread which would only wait.
//
// A thread that spins on an idle CQ competes for a CPU with the worker of a stream that nobody polls,
// such as a peer's Writes. So it takes that work too. It never waits for another CQ's locks.
class PollWord {
public:
    explicit PollWord(CompletionRing &ring) : ring_(ring) {}

    void enlist(ibv_context *owner);
    void leave();

    // These return a QP's number, or 0. They follow arming, and a poll that has found nothing.
    uint32_t read();
    uint32_t find_work();
    void note_completion() { vain_polls_.store(0, std::memory_order_relaxed); }

private:
    uint32_t read_as_stranger();

    CompletionRing &ring_;
    Context *context_ = nullptr;
    PollWord *previous_ = this, *next_ = this;
    // Only hints, so threads may miscount.
    std::atomic<unsigned> vain_polls_{0};
    std::atomic<bool> is_polled_{false};
    unsigned vain_visits_ = 0;
};

} // namespace zwarp
