// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A process maps ring memory in blocks, and vm.max_map_count allows it fewer of those
 * than it may have rings. So a new block adds a fixed share to what the context has:
 * the first rings get a block each, and a million would take under a thousand.
 */
#include <linux/bitmap.h>
#include <linux/vmalloc.h>

#include "kmod/device/device.h"
#include "kmod/queue/ring.h"

#define GROWTH_DIVISOR	32

/* Outlives its last ring while an mmap() of it is under way. */
struct zwk_block {
	struct rdma_user_mmap_entry entry;
	struct list_head node;
	u64 number;
	void *memory;
	unsigned long pages, free_pages;
	unsigned long used[];		/* a bit for each page */
};

static size_t size_of(const struct zwk_ring *ring)
{
	return sizeof(*ring->core.header) + (size_t)ring->core.entries * ring->core.stride;
}

static struct zwk_block *add_block(struct zwk_ucontext *context, unsigned long pages)
{
	gfp_t gfp = GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN;
	struct zwk_block *block = kmalloc(struct_size(block, used, BITS_TO_LONGS(pages)), gfp);

	if (!block)
		return NULL;
	block->memory = __vmalloc(pages << PAGE_SHIFT, gfp);
	if (!block->memory ||
	    rdma_user_mmap_entry_insert(&context->ib, &block->entry, pages << PAGE_SHIFT)) {
		zwk_ring_mmap_free(&block->entry);
		return NULL;
	}
	block->number = ++context->blocks_made;
	block->pages = pages;
	block->free_pages = pages;
	list_add(&block->node, &context->blocks);
	context->block_pages += pages;
	return block;
}

static struct zwk_block *find_block(struct zwk_ucontext *context, unsigned long pages,
				    unsigned long *first)
{
	unsigned long share = rounddown(context->block_pages / GROWTH_DIVISOR, pages);
	struct zwk_block *block;

	lockdep_assert_held(&context->lock);
	list_for_each_entry(block, &context->blocks, node) {
		if (block->free_pages < pages)
			continue;
		*first = bitmap_find_next_zero_area(block->used, block->pages, 0, pages, 0);
		if (*first + pages <= block->pages)
			return block;
	}
	*first = 0;
	block = share > pages ? add_block(context, share) : NULL;
	return block ?: add_block(context, pages);
}

static int create_mapped(struct zwk_ring *ring, struct zwk_ucontext *context,
			 struct zw_ring_info *info)
{
	unsigned long first, pages = PFN_UP(size_of(ring));
	struct zwk_block *block;

	mutex_lock(&context->lock);
	block = find_block(context, pages, &first);
	if (block) {
		bitmap_set(block->used, first, pages);
		block->free_pages -= pages;
	}
	mutex_unlock(&context->lock);
	if (!block)
		return -ENOMEM;

	ring->block = block;
	ring->core.header = block->memory + (first << PAGE_SHIFT);
	/* An earlier ring may have been here. */
	memset(ring->core.header, 0, sizeof(*ring->core.header));
	*info = (struct zw_ring_info) {
		.block = block->number,
		.mmap_offset = rdma_user_mmap_get_offset(&block->entry),
		.mmap_length = block->pages << PAGE_SHIFT,
		.start = first << PAGE_SHIFT,
		.entries = ring->core.entries,
		.stride = ring->core.stride,
	};
	return 0;
}

static void destroy_mapped(struct zwk_ring *ring)
{
	struct zwk_block *block = ring->block;
	struct zwk_ucontext *context = container_of(block->entry.ucontext, struct zwk_ucontext, ib);
	unsigned long pages = PFN_UP(size_of(ring));

	mutex_lock(&context->lock);
	bitmap_clear(block->used, ((void *)ring->core.header - block->memory) >> PAGE_SHIFT, pages);
	block->free_pages += pages;
	if (block->free_pages == block->pages) {
		list_del(&block->node);
		context->block_pages -= block->pages;
		rdma_user_mmap_entry_remove(&block->entry);
	}
	mutex_unlock(&context->lock);
}

int zwk_ring_create(struct zwk_ring *ring, struct ib_udata *udata, u32 entries,
		    u32 stride, struct zw_ring_info *info)
{
	*ring = (struct zwk_ring) {
		.core.entries = roundup_pow_of_two(max(entries, 1U)),
		.core.stride = stride,
		.core.ulp = !udata,
	};
	spin_lock_init(&ring->lock);
	if (udata)
		return create_mapped(ring, zwk_ucontext_of(udata), info);
	ring->core.header = kvzalloc(size_of(ring), GFP_KERNEL);
	return ring->core.header ? 0 : -ENOMEM;
}

int zwk_ring_create_recv(struct zwk_ring *ring, struct ib_udata *udata, u32 *max_wr,
			 u32 max_sge, struct zw_ring_info *info)
{
	u32 stride = sizeof(struct zw_recv_entry) + max_sge * sizeof(struct zw_sge);
	int err = zwk_ring_create(ring, udata, *max_wr, stride, info);

	ring->core.max_sge = max_sge;
	*max_wr = ring->core.entries;
	return err;
}

void zwk_ring_destroy(struct zwk_ring *ring)
{
	if (zwk_ring_is_mapped(ring))
		destroy_mapped(ring);
	else
		kvfree(ring->core.header);
}

void zwk_ring_quiesce(struct zwk_ring *ring)
{
	if (!ring->core.header)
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
	memory = container_of(entry, struct zwk_block, entry)->memory;
	for (at = 0; !err && at < vma->vm_end - vma->vm_start; at += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + at,
				     vmalloc_to_page(memory + at));
	rdma_user_mmap_entry_put(entry);
	return err;
}

void zwk_ring_mmap_free(struct rdma_user_mmap_entry *entry)
{
	struct zwk_block *block = container_of(entry, struct zwk_block, entry);

	vfree(block->memory);
	kfree(block);
}
