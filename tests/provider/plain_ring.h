// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <cstring>
#include <vector>

#include "lib/ring/ring.h"

namespace zwarp {

// A ring on the heap, where ASan guards its ends. Its slots start out as rubbish,
// and its indices two short of their wrap, so that every test crosses it.
class PlainRing : public Ring {
public:
    static constexpr uint32_t start = UINT32_MAX - 1;

    PlainRing(uint32_t entries, size_t stride)
        : memory_((sizeof(zw_ring_header) + entries * stride) / sizeof(uint64_t), UINT64_MAX)
    {
        std::memset(memory_.data(), 0, sizeof(zw_ring_header));
        Ring::operator=({memory_.data(), entries, static_cast<uint32_t>(stride)});
        head() = start;
        tail() = start;
    }

    [[nodiscard]] uint32_t used() const { return tail() - head(); }

private:
    std::vector<uint64_t> memory_;
};

} // namespace zwarp
