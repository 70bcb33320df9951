// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A process as a host for the core; see core/host.h.
#pragma once

#include <errno.h>
#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef uint64_t u64;

// The core reads only our own copy of the stream, which nobody else writes.
#define zw_read_barrier() ((void)0)

// The rings are shared with the program's threads. A store of the flags and a later load of the
// tail must stay in that order.
#define zw_read_once(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define zw_write_once(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)
#define zw_load_acquire(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define zw_store_release(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define zw_store_mb(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
// Keeps the compiler from reading the original again, in place of this copy.
#define zw_keep_copy(copy) __asm__ volatile("" : : "r"(&(copy)) : "memory")
// The program gains nothing by speculating in its own process.
#define zw_index_nospec(index, size) (index)
