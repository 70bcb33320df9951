// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The provider's rings, with both ends in this process.
#pragma once

#include <cstdlib>
#include <memory>

#include "lib/core.h"
#include "lib/error.h"
#include "lib/ring/work_ring.h"

namespace zwarp::user {

// Zeroed memory. A large piece costs nothing until it is used.
template <typename Element>
auto zeroed(size_t count)
{
    struct Free {
        void operator()(void *memory) const { std::free(memory); }
    };
    std::unique_ptr<Element[], Free> memory(
        static_cast<Element *>(std::calloc(std::max<size_t>(count, 1), sizeof(Element))));

    require(memory != nullptr, ENOMEM);
    return memory;
}

class OwnedRing : public Ring {
public:
    OwnedRing() = default;

    OwnedRing(uint32_t least_entries, size_t stride)
    {
        const uint32_t entries = std::bit_ceil(least_entries);

        memory_ = zeroed<std::byte>(sizeof(zw_ring_header) + entries * stride);
        Ring::operator=({memory_.get(), entries, uint32_t(stride)});
    }

    // How many entries the producer has put from this index on.
    [[nodiscard]] uint32_t posted(uint32_t index) const { return tail().load() - index; }

    // Returns whether the doorbell has just been asked for. A post may have missed that.
    bool set_flags(uint32_t wanted) const
    {
        if (flags().load(std::memory_order_relaxed) == wanted)
            return false;
        flags().store(wanted);
        return (wanted & ZW_RING_DOORBELL) != 0;
    }

private:
    decltype(zeroed<std::byte>(0)) memory_;
};

inline void read_sges(zw_bound_sge *spans, const void *list, uint32_t count)
{
    for (const zw_sge &sge : std::span(static_cast<const zw_sge *>(list), count))
        *spans++ = {.addr = sge.addr, .length = sge.length, .key = sge.lkey, .mr = nullptr};
}

// A QP's or an SRQ's receives.
struct Receives {
    Receives(uint32_t least_entries, uint32_t max_sge)
        : format{max_sge}, ring(least_entries, format.entry_size())
    {
        producer.attach(ring, format);
    }

    [[nodiscard]] uint32_t count() const { return ring.posted(ring.head().load(std::memory_order_relaxed)); }

    bool take(zw_receive &receive) const
    {
        const uint32_t head = ring.head().load(std::memory_order_relaxed);

        if (ring.posted(head) == 0)
            return false;

        const auto &entry = ring.at<zw_recv_entry>(head);

        receive.id = entry.wr_id;
        receive.status = ZW_SUCCESS;
        receive.num_sge = entry.num_sge;
        read_sges(receive.sges, &entry + 1, entry.num_sge);
        ring.head().store(head + 1, std::memory_order_release);
        return true;
    }

    RecvFormat format;
    OwnedRing ring;
    RecvRing producer;
};

} // namespace zwarp::user
