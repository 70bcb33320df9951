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
    bool by_hand = false;
    bool wr_calls = false;
};

// What every case is given.
struct Rig {
    Options options;
    Listener listener{options.passive, options.port};

    // Adds what the options ask for.
    [[nodiscard]] Shape adjust(Shape shape) const;
    // Not yet connected.
    [[nodiscard]] Endpoint initiator(const Shape &shape = {}) const;
    [[nodiscard]] Endpoint active_by_hand(const Shape &shape = {}) const;
    [[nodiscard]] Endpoint passive_by_hand(const Shape &shape = {}) const;
    // For objects that the passive ends of several links share.
    [[nodiscard]] ibv_context *passive_context(bool by_hand = false) const;
};

struct Link {
    explicit Link(const Rig &rig, const Shape &shape = {}) : Link(rig, shape, shape) {}
    // The active end's shape says whether to connect by hand.
    Link(const Rig &rig, const Shape &active_shape, const Shape &passive_shape);

    // Posts a request of the active end's that the passive one must refuse, which breaks both.
    void expect_refusal(const Request &request, ibv_wc_status status = IBV_WC_REM_ACCESS_ERR) const;

    Endpoint active;
    Endpoint passive;
};

// Returns once all that `from` has posted is in place at `to`, which must have
// no receive waiting.
void settle(const Endpoint &from, const Endpoint &to);

} // namespace verbs_test
