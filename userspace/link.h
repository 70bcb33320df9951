// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A QP's TCP connection, from start-up to its last byte. All calls need the lock.
#pragma once

#include "userspace/input.h"
#include "userspace/output.h"

namespace zwarp::user {

struct Link {
    Link(Socket connected, unsigned peer_timeout);

    // For how many milliseconds TCP may go unanswered; 0 is the peer_timeout setting.
    void set_patience(uint32_t milliseconds);

    // When the Send with this number began to wait.
    struct Wait {
        bool begun = false;
        uint32_t msn = 0;
        Time since;
    };

    Socket socket;
    Input input;
    Output output;
    Wait stall, refusal;
    Time next_patience_check;

private:
    uint32_t peer_timeout_; // milliseconds
    uint32_t patience_ = UINT32_MAX;
};

// Delivers what the link still has, after its QP has gone its way.
void linger(Link &link);

} // namespace zwarp::user
