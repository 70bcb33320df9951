/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* An ordinary program as a host for the core; see core/host.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

/* This host has one thread. */
#define zw_read_barrier() ((void)0)
