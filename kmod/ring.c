// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/vmalloc.h>

#include "context.h"
#include "ring.h"

/* Outlives its ring while an mmap() of it is under way. */
struct mapping {
	struct rdma_user_mmap_entry entry;
	void *memory;
};

static int create_mapped(struct zwk_ring *ring, struct ib_udata *udata, size_t size,
			 struct zw_ring_info *info)
{
	struct mapping *mapping = kzalloc(sizeof(*mapping), GFP_KERNEL_ACCOUNT);
	int err = -ENOMEM;

	if (!mapping)
		return err;
	mapping->memory = __vmalloc(size, GFP_KERNEL_ACCOUNT | __GFP_ZERO |
					  __GFP_NOWARN);
	if (mapping->memory)
		err = rdma_user_mmap_entry_insert(&zwk_context_of(udata)->ib,
						  &mapping->entry, size);
	if (err) {
		zwk_ring_mmap_free(&mapping->entry);
		return err;
	}

	ring->header = mapping->memory;
	ring->mapping = &mapping->entry;
	*info = (struct zw_ring_info) {
		.mmap_offset = rdma_user_mmap_get_offset(&mapping->entry),
		.mmap_length = size,
		.entries = ring->entries,
		.stride = ring->stride,
	};
	return 0;
}

int zwk_ring_create(struct zwk_ring *ring, struct ib_udata *udata, u32 entries,
		    u32 stride, struct zw_ring_info *info)
{
	size_t size;

	*ring = (struct zwk_ring) {
		.entries = roundup_pow_of_two(max(entries, 1U)),
		.stride = stride,
	};
	spin_lock_init(&ring->lock);
	size = sizeof(*ring->header) + (size_t)ring->entries * stride;
	if (udata)
		return create_mapped(ring, udata, PAGE_ALIGN(size), info);
	ring->header = kvzalloc(size, GFP_KERNEL);
	return ring->header ? 0 : -ENOMEM;
}

void zwk_ring_destroy(struct zwk_ring *ring)
{
	if (zwk_ring_is_mapped(ring))
		rdma_user_mmap_entry_remove(ring->mapping);
	else
		kvfree(ring->header);
}

void zwk_ring_quiesce(struct zwk_ring *ring)
{
	if (!ring->header)
		return;
	spin_lock_irq(&ring->lock);
	spin_unlock_irq(&ring->lock);
}

int zwk_ring_mmap(struct ib_ucontext *ibctx, struct vm_area_struct *vma)
{
	/* This also checks the size, and that the mapping is shared. */
	struct rdma_user_mmap_entry *entry = rdma_user_mmap_entry_get(ibctx, vma);
	unsigned long at;
	void *memory;
	int err = 0;

	if (!entry)
		return -EINVAL;
	memory = container_of(entry, struct mapping, entry)->memory;
	for (at = 0; !err && at < vma->vm_end - vma->vm_start; at += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + at,
				     vmalloc_to_page(memory + at));
	rdma_user_mmap_entry_put(entry);
	return err;
}

void zwk_ring_mmap_free(struct rdma_user_mmap_entry *entry)
{
	struct mapping *mapping = container_of(entry, struct mapping, entry);

	vfree(mapping->memory);
	kfree(mapping);
}
