// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A library that goes in front of the installed libibverbs. It keeps the driver
// that is registered with it, and can pose as a release that cannot be bound.
#pragma once

namespace zwarp {

enum class Oddity { none, no_context, moved_context, private_table, larger_qp };

// Exported as stand_in.
struct StandIn {
    Oddity oddity;
    const void *driver;
};

} // namespace zwarp
