// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// zwarp doctor; see Documentation/doctor.md.
#pragma once

#include <cstdint>
#include <string>

#include "tools/engines.h"

namespace zwarp::tools::doctor {

constexpr uint16_t usual_port = 18515;
constexpr unsigned longest_timeout = 60;

struct Options {
    EngineChoice engine = EngineChoice::automatic;
    std::string host; // to call, or to listen at
    uint16_t port = usual_port;
    unsigned timeout = 4; // seconds
    bool json = false;
    bool once = false;
};

// Each prints its report and returns the exit status.
int check_machine(const Options &options);
int check_path(const Options &options);
int answer_callers(const Options &options);

} // namespace zwarp::tools::doctor
