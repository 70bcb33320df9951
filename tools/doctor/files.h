// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Files, folders and installed programs.
#pragma once

#include "tools/doctor/words.h"

namespace zwarp::tools::doctor {

bool exists(const std::string &path);
// Empty if it cannot be read.
std::string read_file(const std::string &path);
// The paths in a folder whose names begin so, oldest version first.
Words paths_in(const std::string &folder, std::string_view start = "");
std::string folder_of(const std::string &path);
std::string name_of(const std::string &path);
// It looks in sbin too, which an ordinary user's PATH lacks. Empty if there is none.
std::string find_tool(const std::string &name);

} // namespace zwarp::tools::doctor
