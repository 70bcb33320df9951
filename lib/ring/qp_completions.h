// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "lib/ring/completion_ring.h"
#include "lib/ring/work_ring.h"

namespace zwarp {

// Ties a QP's work rings to its CQs.
class QpCompletions {
public:
    // The receives may be an SRQ's.
    void attach(uint32_t qp_num, SendRing &sends, CompletionRing &send_cq, RecvRing &receives,
                CompletionRing &recv_cq)
    {
        sends_ = &sends;
        send_cq_ = &send_cq;
        recv_cq_ = &recv_cq;
        send_queue_ = {.qp_num = qp_num, .receives = false, .polled = &sends.polled()};
        recv_queue_ = {.qp_num = qp_num, .receives = true, .polled = &receives.polled()};
        send_cq.add(send_queue_);
        recv_cq.add(recv_queue_);
    }

    void detach()
    {
        send_cq_->remove(send_queue_);
        recv_cq_->remove(recv_queue_);
    }

    // For a QP that can complete nothing more: takes what it did complete out of its CQs.
    void discard()
    {
        if (send_cq_ != recv_cq_)
            send_cq_->discard(send_queue_.qp_num);
        recv_queue_.polled->fetch_add(recv_cq_->discard(recv_queue_.qp_num), std::memory_order_release);
    }

    // The same after a reset, which leaves the send queue empty.
    void reset()
    {
        discard();
        sends_->free_consumed();
    }

private:
    SendRing *sends_ = nullptr;
    CompletionRing *send_cq_ = nullptr, *recv_cq_ = nullptr;
    QueueTable::Queue send_queue_, recv_queue_;
};

} // namespace zwarp
