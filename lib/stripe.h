// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Data that every thread writes is kept in stripes, so that threads on different CPUs share no cache line.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace zwarp::stripe {

constexpr unsigned count = 128;
constexpr size_t alignment = 64;

inline std::atomic<uint64_t> threads;
[[gnu::tls_model("initial-exec")]] inline thread_local unsigned own = count;

// Threads get them in turn, so two may have the same.
[[gnu::always_inline]] inline unsigned mine()
{
    if (own == count) [[unlikely]]
        own = threads++ % count;
    return own;
}

// No thread has had a later one.
[[gnu::always_inline]] inline unsigned in_use()
{
    const uint64_t given = threads;

    return given < count ? given : count;
}

} // namespace zwarp::stripe
