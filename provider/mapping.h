// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "lib/ring/ring.h"
#include "provider/context.h"

namespace zwarp {

// Keeps one of the module's rings mapped. Rings that share a block share its mapping.
class Mapping {
public:
    Mapping() = default;
    Mapping(const Mapping &) = delete;
    Mapping &operator=(const Mapping &) = delete;
    ~Mapping();

    // Returns 0 or an errno value; EPROTO if entries of this size would not fit.
    // An earlier mapping goes only when the new one is there.
    int map(ibv_context *context, const zw_ring_info &info, size_t entry_size);

    [[nodiscard]] Ring ring() const { return ring_; }

private:
    Block *block_ = nullptr;
    Ring ring_;
};

} // namespace zwarp
