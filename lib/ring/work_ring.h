// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <cerrno>

#include "lib/ring/ring.h"
#include "lib/ring/spin_lock.h"
#include "lib/ring/work_format.h"

namespace zwarp {

// The producing end of a send or receive ring, for any number of threads. As on an adapter, a
// slot is free only once its completion has been polled, so a CQ of the same size has room.
template <typename Format>
class WorkRing {
public:
    using Request = typename Format::Request;

    void attach(const Ring &ring, const Format &format)
    {
        ring_ = ring;
        format_ = format;
        free_consumed();
    }

    // The index behind the last free slot, but for the dropped ones. Pollers advance it.
    std::atomic<uint32_t> &polled() { return polled_; }

    // For a ring that will have no completion for any entry that has been consumed.
    void free_consumed()
    {
        polled_.store(ring_.head().load(std::memory_order_acquire) - ring_.dropped().load(),
                      std::memory_order_release);
    }

    // Posts a list up to its first bad request, and returns as ibv_post_send does.
    // Calls doorbell() if the consumer has asked to be told of new entries.
    template <typename Doorbell>
    int post(Request *request, Request **bad, Doorbell doorbell)
    {
        int error = 0;
        uint32_t tail = lock();

        for (; request != nullptr; request = request->next, tail++) {
            error = check_room(tail);
            if (error == 0) [[likely]]
                error = format_.write(slot(tail), *request);
            if (error != 0) [[unlikely]] {
                *bad = request;
                break;
            }
        }
        publish_and_unlock(tail, doorbell);
        return error;
    }

protected:
    // Returns the index of the first free slot.
    uint32_t lock()
    {
        lock_.lock();
        return ring_.tail().load(std::memory_order_relaxed);
    }

    void unlock() { lock_.unlock(); }

    template <typename Doorbell>
    void publish_and_unlock(uint32_t tail, Doorbell doorbell)
    {
        // The consumer sets its flag and then reads tail; we do the reverse.
        // Sequential consistency makes at least one of us see the other.
        const uint32_t first = ring_.tail().exchange(tail, std::memory_order_seq_cst);

        // The doorbell may transmit, so other posters must not wait for it.
        unlock();
        if (tail != first && (ring_.flags().load(std::memory_order_seq_cst) & ZW_RING_DOORBELL) != 0)
            doorbell();
    }

    [[nodiscard]] int check_room(uint32_t index) const
    {
        if ((ring_.flags().load(std::memory_order_relaxed) & ZW_RING_CLOSED) != 0) [[unlikely]]
            return EINVAL;

        const uint32_t first_in_use =
            polled_.load(std::memory_order_acquire) + ring_.dropped().load(std::memory_order_acquire);

        if (index - first_in_use >= ring_.entries()) [[unlikely]]
            return ENOMEM;
        return 0;
    }

    [[nodiscard]] auto &slot(uint32_t index) const { return ring_.at<typename Format::Entry>(index); }
    [[nodiscard]] const Format &format() const { return format_; }

private:
    Ring ring_;
    Format format_;
    std::atomic<uint32_t> polled_{0};
    SpinLock lock_; // guards tail and the free slots
};

using RecvRing = WorkRing<RecvFormat>;

} // namespace zwarp
