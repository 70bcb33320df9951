// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A real RDMA transfer, through rdma_cm. Both ends are for a Child, and refuse any failure.
#pragma once

#include "lib/address.h"
#include "tools/doctor/child.h"

namespace zwarp::tools::doctor {

constexpr size_t transfer_size = 128 << 10;
constexpr const char *transfer_ready = "ready";

// Prints a line once it listens, then lends the caller a buffer until it is killed.
[[noreturn]] void lend_buffer(bool user_level, const Address &local, const Address &caller);

// Writes random bytes to that buffer, reads them back and compares them.
void write_and_read(bool user_level, const Address &local, const Address &remote);
// Takes the milliseconds that rdma_connect lasted out of what that has printed; 0 if it did not connect.
unsigned take_connect_time(Words &output);

} // namespace zwarp::tools::doctor
