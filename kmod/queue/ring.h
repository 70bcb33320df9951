/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The memory of rings. A process maps its own; a ULP's are the same, but never mapped. */
#ifndef ZWK_QUEUE_RING_H
#define ZWK_QUEUE_RING_H

#include <rdma/ib_verbs.h>

#include "core/wqe.h"

struct zwk_ring {
	struct zw_ring core;
	struct zwk_block *block;	/* unless it is a ULP's */
	spinlock_t lock;	/* held by a ULP as it posts or polls */
};

static inline bool zwk_ring_is_mapped(const struct zwk_ring *ring)
{
	return ring->block;
}

int zwk_ring_create(struct zwk_ring *ring, struct ib_udata *udata, u32 entries,
		    u32 stride, struct zw_ring_info *info);
/* For receives. Raises *@max_wr to what the ring holds. */
int zwk_ring_create_recv(struct zwk_ring *ring, struct ib_udata *udata, u32 *max_wr,
			 u32 max_sge, struct zw_ring_info *info);
void zwk_ring_destroy(struct zwk_ring *ring);
/* Waits for a ULP's post that is under way, or its doorbell's look at the connection. */
void zwk_ring_quiesce(struct zwk_ring *ring);

int zwk_ring_mmap(struct ib_ucontext *ibctx, struct vm_area_struct *vma);
void zwk_ring_mmap_free(struct rdma_user_mmap_entry *entry);

#endif
