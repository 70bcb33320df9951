// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// MPA's markers, counted off byte by byte. Like frame.h, this uses nothing of the core.
#pragma once

#include "tests/core/frame.h"

namespace zwarp::model {

// Puts markers into one whole FPDU that starts at this position of its stream, and seals it.
Bytes mark(u64 position, View fpdu);
// Makes the last four bytes the CRC of the others.
void crc_field(Bytes &fpdu);
// The reverse of mark(), for a stream of whole frames. It checks their pointers, and their CRCs if asked.
Bytes unmark(u64 position, View stream, bool check_crc);

} // namespace zwarp::model
