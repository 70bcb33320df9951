// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The sockets layer's environment variables.
#pragma once

#include <string>
#include <vector>

#include "lib/address.h"

namespace zwarp::sockets {

struct Settings {
    struct Network {
        in6_addr address;
        unsigned bits;
    };

    // Throws a Refusal that names what is wrong.
    static Settings read();

    [[nodiscard]] bool allows(const Address &peer) const;
    // Adds a line to the log, if there is one.
    void record(const std::string &line) const;

    std::vector<Network> peers;
    size_t buffer = 0;
    unsigned spin_microseconds = 0;
    std::string log;
};

// Read once. If they are wrong it says so, and they allow no peer.
const Settings &settings();

} // namespace zwarp::sockets
