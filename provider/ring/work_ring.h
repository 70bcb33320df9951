// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <cerrno>

#include "provider/ring/ring.h"
#include "provider/ring/spin_lock.h"
#include "provider/ring/work_format.h"

namespace zwarp {

// The producing end of a send or receive ring, for any number of threads.
template <typename Format>
class WorkRing {
public:
    using Request = typename Format::Request;

    void attach(const Ring &ring, const Format &format)
    {
        ring_ = ring;
        format_ = format;
    }

    // Posts a list up to its first bad request, and returns as ibv_post_send does.
    // Calls doorbell() if the consumer has asked to be told of new entries.
    template <typename Doorbell>
    int post(Request *request, Request **bad, Doorbell doorbell)
    {
        int error = 0;

        lock_.lock();
        const uint32_t first = ring_.tail().load(std::memory_order_relaxed);
        uint32_t tail = first;

        for (; request != nullptr; request = request->next, tail++) {
            error = write(tail, *request);
            if (error != 0) [[unlikely]] {
                *bad = request;
                break;
            }
        }

        // The consumer sets its flag and then reads tail; we do the reverse.
        // Sequential consistency makes at least one of us see the other.
        ring_.tail().store(tail, std::memory_order_seq_cst);
        lock_.unlock();

        // The doorbell may transmit, so other posters must not wait for it.
        if (tail != first && (ring_.flags().load(std::memory_order_seq_cst) & ZW_RING_DOORBELL) != 0)
            doorbell();
        return error;
    }

private:
    int write(uint32_t index, const Request &request)
    {
        if ((ring_.flags().load(std::memory_order_relaxed) & ZW_RING_CLOSED) != 0) [[unlikely]]
            return EINVAL;
        if (index - ring_.head().load(std::memory_order_acquire) >= ring_.entries()) [[unlikely]]
            return ENOMEM;
        return format_.write(ring_.at<typename Format::Entry>(index), request);
    }

    Ring ring_;
    Format format_;
    SpinLock lock_; // guards tail and the free slots
};

using SendRing = WorkRing<SendFormat>;
using RecvRing = WorkRing<RecvFormat>;

} // namespace zwarp
