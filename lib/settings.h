// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The module's parameters, as environment variables.
#pragma once

#include <string>
#include <vector>

#include "lib/core.h"

namespace zwarp::user {

// From "FIRST-LAST". Zeros unless that is a range of at least two ports.
zw_ports ports_in(std::string_view range);

struct Settings {
    // Refuses a value that makes no sense. The engine's own thread never calls this,
    // since the program may be changing its environment.
    static Settings read();

    [[nodiscard]] zw_mpa_params mpa_params() const;

    std::vector<std::string> netdevs;
    std::string counters_folder;
    bool crc = true;
    bool markers = false;
    bool strict = false;
    bool rfc7306 = false;
    unsigned peer_timeout = ZW_PEER_TIMEOUT; // seconds
    zw_ports ports{ZW_FIRST_PORT, ZW_LAST_PORT};
};

} // namespace zwarp::user
