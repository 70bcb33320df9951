/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The kernel as a host for the core; see core/host.h. */
#ifndef ZWK_BASE_ZW_PLATFORM_H
#define ZWK_BASE_ZW_PLATFORM_H

#include <asm/barrier.h>
#include <linux/string.h>
#include <linux/types.h>

/* Pairs with the barrier in zwk_framing_poison(). */
#define zw_read_barrier() smp_rmb()

#endif
