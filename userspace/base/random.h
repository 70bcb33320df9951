// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Numbers that a peer cannot guess.
#pragma once

#include <sys/random.h>

#include <cstdint>

#include "lib/error.h"

namespace zwarp::user {

inline uint64_t random_bits()
{
    uint64_t bits = 0;

    while (getrandom(&bits, sizeof(bits), 0) < 0)
        require(errno == EINTR, errno, "the system gives no random numbers");
    return bits;
}

inline uint32_t random_below(uint32_t limit)
{
    return random_bits() % limit;
}

} // namespace zwarp::user
