// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The clock of completion timestamps, which count nanoseconds.
#pragma once

#include <cstdint>
#include <ctime>

namespace zwarp {

inline uint64_t read_clock(clockid_t clock)
{
    timespec now{};

    clock_gettime(clock, &now);
    return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(now.tv_nsec);
}

// As adapters report theirs, with all the ticks in tv_nsec, where a long can hold them.
// Programs that read tv_nsec alone and programs that add tv_sec then both get a timestamp.
inline timespec raw_clock()
{
    timespec now{};

    if constexpr (sizeof(now.tv_nsec) < sizeof(uint64_t))
        clock_gettime(CLOCK_MONOTONIC, &now);
    else
        now.tv_nsec = static_cast<long>(read_clock(CLOCK_MONOTONIC));
    return now;
}

// The coarse clocks stand still between ticks, so their difference is exact, and
// converted timestamps keep their order and their distances.
inline uint64_t to_wall_clock(uint64_t timestamp)
{
    for (;;) {
        const uint64_t monotonic = read_clock(CLOCK_MONOTONIC_COARSE);
        const uint64_t wall = read_clock(CLOCK_REALTIME_COARSE);

        if (read_clock(CLOCK_MONOTONIC_COARSE) == monotonic)
            return timestamp + (wall - monotonic);
    }
}

} // namespace zwarp
