/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Rings shared with a process, which may write anything to them at any time.
 * So the kernel keeps its own index and geometry, and reads an entry once.
 * A ULP's rings are the same, but are never mapped.
 */
#ifndef ZWK_QUEUE_RING_H
#define ZWK_QUEUE_RING_H

#include <rdma/ib_verbs.h>

#include "uapi/zwarp_abi.h"

struct zwk_ring {
	struct zw_ring_header *header;
	struct zwk_block *block;	/* unless it is a ULP's */
	u32 entries;
	u32 stride;
	u32 flags;
	spinlock_t lock;	/* held by a ULP as it posts or polls */
};

static inline bool zwk_ring_is_mapped(const struct zwk_ring *ring)
{
	return ring->block;
}

int zwk_ring_create(struct zwk_ring *ring, struct ib_udata *udata, u32 entries,
		    u32 stride, struct zw_ring_info *info);
void zwk_ring_destroy(struct zwk_ring *ring);
/* Waits for a ULP's post that is under way. */
void zwk_ring_quiesce(struct zwk_ring *ring);

int zwk_ring_mmap(struct ib_ucontext *ibctx, struct vm_area_struct *vma);
void zwk_ring_mmap_free(struct rdma_user_mmap_entry *entry);

static inline void *zwk_ring_entry(const struct zwk_ring *ring, u32 index)
{
	return (void *)(ring->header + 1) +
	       (size_t)(index & (ring->entries - 1)) * ring->stride;
}

/* Entries posted from @index on. A tail that cannot be right counts as none. */
static inline u32 zwk_ring_posted(const struct zwk_ring *ring, u32 index)
{
	/* Pairs with the producer's release of its entries. */
	u32 count = smp_load_acquire(&ring->header->tail) - index;

	return count <= ring->entries ? count : 0;
}

static inline void zwk_ring_consumed(struct zwk_ring *ring, u32 index)
{
	/* The slots must have been read before they are given back. */
	smp_store_release(&ring->header->head, index);
}

/* Returns true if this asks for doorbells anew: look at the ring again. */
static inline bool zwk_ring_set_flags(struct zwk_ring *ring, u32 flags)
{
	bool asking = flags & ~ring->flags & ZW_RING_DOORBELL;

	if (flags == ring->flags)
		return false;
	ring->flags = flags;
	/* Pairs with the barrier between posting and reading the flags. */
	smp_store_mb(ring->header->flags, flags);
	return asking;
}

#endif
