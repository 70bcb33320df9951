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
        core.header = reinterpret_cast<zw_ring_header *>(memory_.get());
        core.entries = entries;
        core.stride = stride;
    }

    zw_ring core{}; // the engine's end

private:
    decltype(zeroed<std::byte>(0)) memory_;
};

// A QP's or an SRQ's receives.
struct Receives {
    Receives(uint32_t least_entries, uint32_t max_sge)
        : format{max_sge}, ring(least_entries, format.entry_size())
    {
        ring.core.max_sge = max_sge;
        producer.attach(ring, format);
    }

    [[nodiscard]] uint32_t count() const { return zw_recv_ring_count(&ring.core); }

    RecvFormat format;
    OwnedRing ring;
    RecvRing producer;
};

} // namespace zwarp::user
