// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The command's standard output.
#pragma once

#include <cstdio>

#include "lib/error.h"

namespace zwarp::tools {

// Returns the exit status for success.
inline int show(const std::string &output)
{
    require(std::fputs(output.c_str(), stdout) >= 0 && std::fflush(stdout) == 0, EIO,
            "cannot write to standard output");
    return 0;
}

} // namespace zwarp::tools
