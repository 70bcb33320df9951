// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// This folder is a host for the core that keeps everything in memory. It knows no test framework.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <zw_platform.h>

extern "C" {
#include "core/crc32c.h"
#include "core/qp_state.h"
#include "core/ud.h"
#include "core/waits.h"
}

namespace zwarp::model {

using Bytes = std::vector<u8>;
using View = std::span<const u8>;

constexpr size_t unlimited = SIZE_MAX;

// The program defines this. It is told of each rule that the core breaks, and may return.
void report_breach(const char *rule);

inline void require(bool kept, const char *rule)
{
    if (!kept)
        report_breach(rule);
}

inline void append(Bytes &to, View bytes)
{
    to.insert(to.end(), bytes.begin(), bytes.end());
}

// SplitMix64. Unlike the standard distributions, it gives the same numbers everywhere.
class Random {
public:
    explicit Random(u64 seed) : state_(seed) {}

    u64 next()
    {
        u64 value = state_ += 0x9e3779b97f4a7c15;
        value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
        value = (value ^ value >> 27) * 0x94d049bb133111eb;
        return value ^ value >> 31;
    }
    u32 below(u64 limit) { return next() % limit; }
    bool one_in(u32 chances) { return below(chances) == 0; }
    // Below 2^bits, with every order of magnitude as likely as another.
    u32 size(u32 bits) { return below(u64{2} << below(bits)); }

private:
    u64 state_;
};

} // namespace zwarp::model
