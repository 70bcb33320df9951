// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Has an idle TCP socket send a keep-alive probe, so that firewalls and NAT remember its connection.
//
// The kernel's own keep-alive would end the connection in an outage, and show in the program's options.
// So it is on only for the moment that one probe takes, with limits that cannot be reached.
#pragma once

#include <array>
#include <optional>

#include "sockets/base/system.h"

namespace zwarp::sockets {

class KeepaliveProbe {
public:
    // As often as an idle iWARP connection is probed by default.
    static constexpr Time period = 15 * second;
    // For the kernel's timer to send it.
    static constexpr Time duration = 200 * millisecond;

    // Whether a probe changes this option meanwhile.
    static bool uses(int level, int name);

    void start(int fd);
    // Puts the options back, if start() has changed them.
    void end(int fd);

private:
    std::optional<std::array<int, 5>> saved_;
};

} // namespace zwarp::sockets
