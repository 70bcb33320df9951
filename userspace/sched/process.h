// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the engine does when its process starts, forks or exits.
#pragma once

namespace zwarp::user::process {

// Before the engine is first used, and not under the lock.
void watch();
// Before its first connection. Not on first use, which may be in a child of vfork().
void claim();
// Changes in a forked child.
unsigned generation();

} // namespace zwarp::user::process
