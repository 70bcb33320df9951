// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Files and folders.
#pragma once

#include "lib/text.h"

namespace zwarp {

bool exists(const std::string &path);
// Empty if it cannot be read.
std::string read_file(const std::string &path);
// The paths in a folder whose names begin so, oldest version first.
Words paths_in(const std::string &folder, std::string_view start = "");
std::string folder_of(const std::string &path);
std::string name_of(const std::string &path);

} // namespace zwarp
