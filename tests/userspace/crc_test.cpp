// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/base/crc.h"

#include <gtest/gtest.h>

namespace zwarp::user {
namespace {

TEST(EngineCrc32c, EveryRoutineAgreesWithTheTableAtEveryLength)
{
    const std::vector<CrcRoutine> routines = crc_routines();
    std::vector<u8> data(8000);
    u32 noise = 1;

    RecordProperty("routines", static_cast<int>(routines.size()));
    for (u8 &byte : data) {
        noise = noise * 1664525 + 1013904223;
        byte = noise >> 24;
    }
    // Each length has another alignment, and carries on from the sum before it.
    u32 seed = ZW_CRC_SEED;

    for (size_t length = 0; length <= data.size(); length++) {
        const u8 *start = data.data() + data.size() - length;
        const u32 expected = zw_crc32c(seed, start, length);

        for (size_t index = 1; index < routines.size(); index++)
            ASSERT_EQ(routines[index](seed, start, length), expected) << index << ", " << length;
        ASSERT_EQ(zw_host_crc32c(seed, start, length), expected) << length;

        std::vector<u8> copy(length + 1, 0x5a);

        ASSERT_EQ(copy_with_crc(seed, copy.data(), start, length), expected) << length;
        ASSERT_TRUE(std::equal(start, start + length, copy.begin()) && copy.back() == 0x5a) << length;
        seed = expected;
    }
}

} // namespace
} // namespace zwarp::user
