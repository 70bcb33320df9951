// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

namespace zwarp::user {

// Before an on-demand region is made, and without the engine's lock.
void prepare_paging();

} // namespace zwarp::user
