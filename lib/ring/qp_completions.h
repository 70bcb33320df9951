// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "lib/ring/completion_ring.h"
#include "lib/ring/work_ring.h"

namespace zwarp {

// Ties a QP's work rings to its CQs. An XRC target has neither, and is never attached.
class QpCompletions {
public:
    // The receives may be an SRQ's.
    void attach(uint32_t qp_num, SendRing &sends, CompletionRing &send_cq, RecvRing &receives,
                CompletionRing &recv_cq)
    {
        sends_ = &sends;
        send_cq_ = &send_cq;
        recv_cq_ = &recv_cq;
        send_queue_ = {.number = qp_num, .receives = false, .polled = &sends.polled()};
        recv_queue_ = {.number = qp_num, .receives = true, .polled = &receives.polled()};
        send_cq.add(send_queue_);
        recv_cq.add(recv_queue_);
    }

    void detach()
    {
        if (sends_ == nullptr)
            return;
        send_cq_->remove(send_queue_);
        recv_cq_->remove(recv_queue_);
    }

    // For a QP that can complete nothing more: takes what it did complete out of its CQs.
    void discard()
    {
        if (sends_ == nullptr)
            return;
        if (send_cq_ != recv_cq_)
            send_cq_->discard(send_queue_.number);
        recv_queue_.polled->fetch_add(recv_cq_->discard(recv_queue_.number), std::memory_order_release);
    }

    // The same after a reset, which leaves the send queue empty.
    void reset()
    {
        discard();
        if (sends_ != nullptr)
            sends_->free_consumed();
    }

private:
    SendRing *sends_ = nullptr;
    CompletionRing *send_cq_ = nullptr, *recv_cq_ = nullptr;
    QueueTable::Queue send_queue_, recv_queue_;
};

// Ties an XRC SRQ to its CQ, for as long as it lives.
class SrqCompletions {
public:
    SrqCompletions(uint32_t srq_num, RecvRing &receives, CompletionRing &cq)
        : cq_(cq), queue_{.number = srq_queue_number(srq_num), .receives = true, .polled = &receives.polled()}
    {
        cq_.add(queue_);
    }

    ~SrqCompletions()
    {
        cq_.discard(queue_.number);
        cq_.remove(queue_);
    }

    SrqCompletions(const SrqCompletions &) = delete;
    SrqCompletions &operator=(const SrqCompletions &) = delete;

private:
    CompletionRing &cq_;
    QueueTable::Queue queue_;
};

} // namespace zwarp
