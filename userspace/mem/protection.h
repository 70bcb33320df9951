// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Reaches this process's memory whatever its protection, as a debugger does. Nothing here allocates.
#pragma once

#include <unistd.h>

#include <cstdint>

namespace zwarp::user {

struct Range {
    // The whole pages that these bytes lie in.
    static Range pages_of(uintptr_t start, size_t length)
    {
        const uintptr_t mask = getpagesize() - 1;

        return {start & ~mask, (start + length + mask) & ~mask};
    }

    [[nodiscard]] size_t size() const { return end - start; }
    [[nodiscard]] bool empty() const { return end <= start; }

    uintptr_t start = 0, end = 0;
};

// The protection is what the pages have now. These return false if they are not mapped.
bool force_read(uintptr_t from, void *to, size_t length, int protection);
bool force_write(uintptr_t to, const void *from, size_t length, int protection);

} // namespace zwarp::user
