// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <vector>

#include "lib/core.h"

namespace zwarp::user {

using CrcRoutine = u32 (*)(u32 crc, const void *data, size_t length);

// Those that this CPU can run, from the core's table to the fastest. All give the same sums.
std::vector<CrcRoutine> crc_routines();

// The sum is the copy's, even if the source changes meanwhile.
u32 copy_with_crc(u32 crc, u8 *to, const u8 *from, size_t length);

} // namespace zwarp::user
