// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "tests/core/host/endpoint.h"

namespace zwarp::model {

// What an end wants of the frames that it receives.
enum class Asks { nothing, markers, early };

struct Mode {
    bool extended = true; // otherwise each end is a plain peer to the other
    bool crc = true;
    u16 reads = 4; // IRD and ORD
    zw_transport transport = ZW_IWARP;
    bool rfc7306 = false; // whether a plain peer is known to have it
    Asks a_asks = Asks::nothing, b_asks = Asks::nothing;
    bool paged = false;
    bool xrc = false; // with b as the target
};

// Feeds a start-up frame in the pieces that the core asks for, of at most step bytes.
zw_startup_result feed(zw_startup &peer, View bytes, size_t step = unlimited);

// Two endpoints, past start-up and the first frame. a is the initiator.
struct Connection {
    explicit Connection(const Mode &mode = {});

    // Also serves to connect again after zw_qp_reset() or zw_qp_restart().
    void open(const Mode &mode);
    // Sets the counters of an idle connection as if it had run for long, so that they soon wrap.
    void age(u32 count);
    Endpoint &peer_of(const Endpoint &end) { return &end == &a ? b : a; }
    void deliver(Endpoint &from, size_t most = unlimited);
    // Runs until nothing moves. If the stream has ended by then, both ends hang up.
    void settle();

    Endpoint a{0xa000}, b{0xb000};
};

// A reliable queue pair whose stream leads back to itself.
struct Loop : Endpoint {
    explicit Loop(bool crc = true, u16 reads = 4);

    void settle();
};

} // namespace zwarp::model
