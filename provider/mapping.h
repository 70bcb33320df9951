// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <infiniband/verbs.h>

#include "provider/ring/ring.h"

namespace zwarp {

// Owns the mapping of one of the module's rings.
class Mapping {
public:
    Mapping() = default;
    Mapping(const Mapping &) = delete;
    Mapping &operator=(const Mapping &) = delete;
    ~Mapping();

    // Returns 0 or an errno value; EPROTO if entries of this size would not fit.
    // An earlier mapping goes only when the new one is there.
    int map(const ibv_context *context, const zw_ring_info &info, size_t entry_size);

    [[nodiscard]] Ring ring() const { return {memory_, info_}; }

private:
    void unmap();

    void *memory_ = nullptr;
    zw_ring_info info_{};
};

} // namespace zwarp
