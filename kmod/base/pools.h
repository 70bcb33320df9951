/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Slab caches and workqueues. */
#ifndef ZWK_BASE_POOLS_H
#define ZWK_BASE_POOLS_H

#include <linux/slab.h>
#include <linux/workqueue.h>

/* A cache for each kind, so that a leak shows when the module is unloaded. */
enum zwk_kind {
	ZWK_QP,
	ZWK_MR,
	ZWK_BINDING,
	ZWK_CONN,
	ZWK_ZC,
	ZWK_FAULT,
	ZWK_KINDS
};

struct zwk_cache_type {
	const char *name;
	unsigned int size;
};

extern struct kmem_cache *zwk_caches[ZWK_KINDS];
/* These run QPs. ULPs have their own, which no process can fill. */
extern struct workqueue_struct *zwk_user_wq, *zwk_ulp_wq;
/* For making connections, and other work that is in no hurry. */
extern struct workqueue_struct *zwk_cm_wq;
/* Looks after the workers that take page faults, and may have to wait for them. */
extern struct workqueue_struct *zwk_paging_wq;

int zwk_pools_init(const struct zwk_cache_type *types);
/* Also after zwk_pools_init() has failed. */
void zwk_pools_exit(void);

#endif
