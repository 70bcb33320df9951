// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

namespace zwarp::user {

// False if the C library could not be patched.
bool sees_unmapping();

} // namespace zwarp::user
