// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// zwarp run, and finding the programs that the command starts.
#pragma once

#include <string>

#include "tools/engines.h"

namespace zwarp::tools {

// The file that execvp() would run, but it looks in sbin first, which an ordinary user's PATH lacks.
// Empty if there is none.
std::string find_tool(const std::string &name);

// Becomes the program, so that its signals and exit status are its own. If the program cannot be
// executed, returns the status that a shell would. Anything else is thrown as a Refusal.
int run(EngineChoice choice, bool with_sockets, char **command);

} // namespace zwarp::tools
