// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// zwarp run
#pragma once

#include "tools/engines.h"

namespace zwarp::tools {

// Becomes the program, so that its signals and exit status are its own. If the program cannot be
// executed, returns the status that a shell would. Anything else is thrown as a Refusal.
int run(EngineChoice choice, bool with_sockets, char **command);

} // namespace zwarp::tools
