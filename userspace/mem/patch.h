// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Makes a function of the C library jump to ours. Unlike a preloaded symbol, that also catches the
// library's calls to itself, such as free()'s to munmap().
#pragma once

namespace zwarp::user {

// Returns false if the function exists and its code cannot be changed.
bool patch_libc(const char *name, const void *replacement);

} // namespace zwarp::user
