// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The two engines that can give a program its device: the module, and the user-level one.
#pragma once

#include <string>

namespace zwarp::tools {

enum class EngineChoice { automatic, user, kernel };

// From the prefix.
constexpr const char *engine_path = "lib/zwarp/libzwarp-user.so";

// The folder above this program's, in the build tree and wherever it is installed.
std::string prefix();

// Inside `zwarp run`, libibverbs is the user-level engine, and that choice stands.
bool is_under_user_engine();

// Whether this user can open a device of the module.
bool has_kernel_device();

// Refuses a setting of the user-level engine that is wrong, with a message that opens with its name.
void check_user_settings();

} // namespace zwarp::tools
