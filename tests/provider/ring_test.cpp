// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/ring/ring.h"

#include <gtest/gtest.h>

namespace zwarp {
namespace {

bool holds(uint32_t entries, uint32_t stride, uint64_t slot_bytes, size_t entry_size, uint64_t start = 0)
{
    return Ring::holds({.block = 1,
                        .mmap_offset = 0,
                        .mmap_length = sizeof(zw_ring_header) + slot_bytes,
                        .start = start,
                        .entries = entries,
                        .stride = stride},
                       entry_size);
}

TEST(Ring, AcceptsOnlyAShapeThatFitsItsMapping)
{
    EXPECT_TRUE(holds(4, 64, 256, 64));
    EXPECT_FALSE(holds(4, 64, 255, 64));
    EXPECT_FALSE(holds(4, 64, 256, 65));
    EXPECT_FALSE(holds(3, 64, 256, 64));
    EXPECT_FALSE(holds(0, 64, 256, 64));
    EXPECT_FALSE(holds(4, 60, 256, 48));
    EXPECT_FALSE(holds(1U << 26U, 64, 256, 64));
    EXPECT_TRUE(holds(4, 64, 264, 64, 8));
    EXPECT_FALSE(holds(4, 64, 263, 64, 8));
    EXPECT_FALSE(holds(4, 64, 264, 64, 4));
    EXPECT_FALSE(holds(4, 64, 256, 64, 4096));
}

} // namespace
} // namespace zwarp
