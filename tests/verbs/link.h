// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Both ends of a connection, in this process.
#pragma once

#include "endpoint.h"

namespace verbs_test {

struct Options {
    Host active;
    Host passive;
    // Below the ephemeral range, where no other socket can be by chance.
    std::uint16_t port = 7471;
    std::size_t max_size = 64 * mib;
    std::size_t rounds = 0;
    bool greet = false;
};

// What every case is given.
struct Rig {
    Options options;
    Listener listener{options.passive, options.port};

    [[nodiscard]] Endpoint initiator(const Shape &shape = {}) const;
};

struct Link {
    explicit Link(const Rig &rig, const Shape &shape = {});

    Endpoint active;
    Endpoint passive;
};

// Returns once all that `from` has posted is in place at `to`, which must have
// no receive waiting.
void settle(const Endpoint &from, const Endpoint &to);

} // namespace verbs_test
