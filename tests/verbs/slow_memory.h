// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Memory whose page faults wait for the case. Both kinds need root.
#pragma once

#include "pinned.h"

namespace verbs_test {

class SlowMemory {
public:
    // What it holds once it has been released.
    static constexpr std::size_t phase = 11;

    SlowMemory() = default;
    SlowMemory(const SlowMemory &) = delete;
    SlowMemory &operator=(const SlowMemory &) = delete;
    virtual ~SlowMemory() = default;

    [[nodiscard]] virtual Bytes bytes() const = 0;
    virtual void await_fault() const = 0;
    virtual void release() const = 0;
};

std::unique_ptr<SlowMemory> userfault_memory();
std::unique_ptr<SlowMemory> fuse_memory();

} // namespace verbs_test
