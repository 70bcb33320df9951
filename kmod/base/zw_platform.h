/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The kernel as a host for the core; see core/host.h. */
#ifndef ZWK_BASE_ZW_PLATFORM_H
#define ZWK_BASE_ZW_PLATFORM_H

#include <asm/barrier.h>
#include <linux/atomic.h>
#include <linux/errno.h>
#include <linux/kernel.h>
#include <linux/nospec.h>
#include <linux/string.h>
#include <linux/types.h>

/* Pairs with the barrier in zwk_framing_poison(). */
#define zw_read_barrier() smp_rmb()

#define zw_read_once(place)		READ_ONCE(place)
#define zw_write_once(place, value)	WRITE_ONCE(place, value)
/* Pairs with the producer's release of its entries. */
#define zw_load_acquire(place)		smp_load_acquire(&(place))
/* Slots must have been read before they are given back. */
#define zw_store_release(place, value)	smp_store_release(&(place), value)
/* Pairs with the barrier between posting and reading the flags. */
#define zw_store_mb(place, value)	smp_store_mb(place, value)
#define zw_keep_copy(copy)		barrier_data(&(copy))
#define zw_index_nospec(index, size)	array_index_nospec(index, size)

#endif
