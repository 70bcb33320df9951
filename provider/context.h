// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An open device.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

struct Context : ibv_context {
    int doorbell_fd;
};

int open_context(ibv_context *context);
void close_context(ibv_context *context);

} // namespace zwarp
