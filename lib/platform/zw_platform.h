// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A process as a host for the core; see core/host.h.
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef uint64_t u64;

// The core reads only our own copy of the stream, which nobody else writes.
#define zw_read_barrier() ((void)0)
