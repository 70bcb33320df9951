// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "uapi/zwarp_abi.h"

namespace zwarp {

// A view of a ring's memory, which somebody else owns.
class Ring {
public:
    Ring() = default;

    Ring(void *header, uint32_t entries, uint32_t stride)
        : header_(static_cast<zw_ring_header *>(header)), mask_(entries - 1), stride_(stride)
    {
    }

    // Whether info describes a ring that has room for entries of this size.
    static bool holds(const zw_ring_info &info, size_t entry_size)
    {
        return std::has_single_bit(info.entries) && info.stride >= entry_size &&
               (info.stride | info.start) % alignof(uint64_t) == 0 && info.start <= info.mmap_length &&
               info.mmap_length - info.start >= sizeof(zw_ring_header) + uint64_t{info.entries} * info.stride;
    }

    [[nodiscard]] uint32_t entries() const { return mask_ + 1; }
    [[nodiscard]] uint32_t stride() const { return stride_; }

    [[nodiscard]] auto tail() const { return std::atomic_ref(header_->tail); }
    [[nodiscard]] auto head() const { return std::atomic_ref(header_->head); }
    [[nodiscard]] auto moved_end() const { return std::atomic_ref(header_->moved_end); }
    [[nodiscard]] auto flags() const { return std::atomic_ref(header_->flags); }
    [[nodiscard]] auto dropped() const { return std::atomic_ref(header_->dropped); }
    [[nodiscard]] auto arm() const { return std::atomic_ref(header_->arm); }
    [[nodiscard]] auto busy_poll() const { return std::atomic_ref(header_->busy_poll); }

    template <typename Entry>
    [[nodiscard]] Entry &at(uint32_t index) const
    {
        auto *slots = reinterpret_cast<std::byte *>(header_ + 1);

        return *reinterpret_cast<Entry *>(slots + size_t{index & mask_} * stride_);
    }

private:
    zw_ring_header *header_ = nullptr;
    uint32_t mask_ = 0;
    uint32_t stride_ = 0;
};

} // namespace zwarp
