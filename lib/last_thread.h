// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A process ends when its last thread does, and the threads of zwarp's libraries must not count.
#pragma once

namespace zwarp::last_thread {

// From the thread that has started one of those.
void watch();

} // namespace zwarp::last_thread
