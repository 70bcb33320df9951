/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MAIN_H
#define ZWK_MAIN_H

#include <linux/slab.h>
#include <linux/workqueue.h>

/* A cache for each kind, so that a leak shows when the module is unloaded. */
enum zwk_kind {
	ZWK_QP,
	ZWK_MR,
	ZWK_BINDING,
	ZWK_LINK,
	ZWK_LOAN,
	ZWK_KINDS
};

extern struct kmem_cache *zwk_caches[ZWK_KINDS];
/* These run the engines. The kernel's have their own, which no process can fill. */
extern struct workqueue_struct *zwk_engine_queue, *zwk_kernel_queue;

#endif
