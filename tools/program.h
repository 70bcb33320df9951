// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Programs that the command starts.
#pragma once

#include <string>

namespace zwarp::tools {

// The file that execvp() would run for this name, or "" if there is none.
std::string find_program(const std::string &name);
// The same, but it looks in sbin first, which an ordinary user's PATH lacks.
std::string find_tool(const std::string &name);

// Why the loader would not put our library into that program, or "" if it would.
// For a script, this is about its interpreter.
std::string obstacle_to_preloading(const std::string &path);

} // namespace zwarp::tools
