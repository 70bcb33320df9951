// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "lib/ring/completion_ring.h"

namespace zwarp {

// A completion ring behind ibv_start_poll and the ibv_wc_read_* calls.
class ExtendedCq : public ibv_cq_ex {
public:
    static constexpr uint64_t timestamps =
        IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
    static constexpr uint64_t readable_fields = IBV_WC_STANDARD_FLAGS | timestamps;

    ExtendedCq();

    CompletionRing ring;

protected:
    int start(const ibv_poll_cq_attr *attr);

private:
    static ExtendedCq &from(ibv_cq_ex *cq) { return *static_cast<ExtendedCq *>(cq); }

    int advance();

    // Held from start to end of a batch. It is not the ring's lock, so that a
    // program can arm the CQ, or destroy a QP, in the middle of one.
    SpinLock batch_lock_;
    zw_completion_entry current_{};
};

} // namespace zwarp
