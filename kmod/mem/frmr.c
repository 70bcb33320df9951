// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Fast registration, for ULPs.
 *
 * A ULP lists the next blocks while the key still names the last ones, so a
 * registration copies the list into a region of its own. That region is used over
 * and over, which needs no memory under reclaim, unless a QP still holds it.
 */
#include "core/qp.h"
#include "kmod/mem/frmr.h"

struct zwk_frmr {
	struct ib_mr ib;
	struct rcu_head rcu;
	const void *pd;
	u32 index;
	u32 max_blocks;

	spinlock_t lock;		/* guards the next, and all new holds on it */
	struct zwk_region *region;	/* NULL once freed */

	/* The ULP's list */
	u64 address;			/* of its first byte, for DMA */
	u32 count;
	void *blocks[];
};

static struct zwk_frmr *frmr(struct ib_mr *ibmr)
{
	return container_of(ibmr, struct zwk_frmr, ib);
}

static struct zwk_region *make_region(const struct zwk_frmr *mr, gfp_t gfp)
{
	struct zwk_region *region;

	region = kzalloc(sizeof(*region) + flex_array_size(mr, blocks, mr->max_blocks),
			 gfp);
	if (!region)
		return NULL;
	region->core.pd = mr->pd;
	region->core.revocable = true;
	region->blocks = (void **)(region + 1);
	region->ended = true;
	refcount_set(&region->refs, 1);
	spin_lock_init(&region->lock);
	return region;
}

struct ib_mr *zwk_alloc_frmr(struct ib_pd *ibpd, enum ib_mr_type type,
			     u32 max_blocks)
{
	struct zwk_device *device = zwk_device(ibpd->device);
	struct zwk_frmr *mr;
	int err = -ENOMEM;

	if (type != IB_MR_TYPE_MEM_REG || max_blocks > ZWK_MAX_FAST_BLOCKS)
		return zwk_refuse(&device->ib, ERR_PTR(-EINVAL),
				  "a fast registration has at most %d pages, and no gaps",
				  ZWK_MAX_FAST_BLOCKS);
	mr = kzalloc(struct_size(mr, blocks, max_blocks), GFP_KERNEL);
	if (!mr)
		return ERR_PTR(err);
	mr->pd = ibpd;
	mr->max_blocks = max_blocks;
	spin_lock_init(&mr->lock);
	mr->region = make_region(mr, GFP_KERNEL);
	if (mr->region)
		err = zwk_reserve_random(&device->regions, &mr->index);
	if (err) {
		kfree(mr->region);
		kfree(mr);
		return ERR_PTR(err);
	}
	mr->ib.lkey = zwk_first_key(mr->index);
	mr->ib.rkey = mr->ib.lkey;
	xa_store(&device->regions, mr->index, xa_tag_pointer(mr, ZWK_FRMR_TAG),
		 GFP_KERNEL);
	return &mr->ib;
}

void zwk_free_frmr(struct ib_mr *ibmr)
{
	struct zwk_device *device = zwk_device(ibmr->device);
	struct zwk_frmr *mr = frmr(ibmr);

	xa_erase(&device->regions, mr->index);
	spin_lock_bh(&mr->lock);
	zwk_region_end(mr->region);
	zw_host_mr_put(&mr->region->core);
	mr->region = NULL;
	spin_unlock_bh(&mr->lock);
	kfree_rcu(mr, rcu);
}

/* With no DMA device, a DMA address is a virtual one. */
static int add_block(struct ib_mr *ibmr, u64 address)
{
	struct zwk_frmr *mr = frmr(ibmr);

	if (mr->count == mr->max_blocks)
		return -ENOMEM;
	mr->blocks[mr->count++] = (void *)(uintptr_t)address;
	return 0;
}

int zwk_map_frmr(struct ib_mr *ibmr, struct scatterlist *list, int count,
		 unsigned int *offset)
{
	int mapped;

	frmr(ibmr)->count = 0;
	mapped = ib_sg_to_pages(ibmr, list, count, offset, add_block);
	frmr(ibmr)->address = ibmr->iova;
	/* The peer is told this address, and has no business knowing the kernel's. */
	ibmr->iova &= ibmr->page_size - 1;
	return mapped;
}

/* Locks it, if the QP may use it. */
static bool lock_for(struct zwk_frmr *mr, const struct zw_qp *core)
{
	if (mr->pd != core->pd)
		return false;
	spin_lock_bh(&mr->lock);
	if (mr->region) {
		__release(&mr->lock);
		return true;
	}
	spin_unlock_bh(&mr->lock);
	return false;
}

static void unlock(struct zwk_frmr *mr)
{
	__acquire(&mr->lock);
	spin_unlock_bh(&mr->lock);
}

static bool is_named(const struct zwk_region *region, u32 key)
{
	return !region->ended && region->key == key;
}

struct zwk_region *zwk_frmr_get(struct zwk_frmr *mr, const struct zw_qp *core,
				u32 key)
{
	struct zwk_region *region = NULL;

	if (!lock_for(mr, core))
		return NULL;
	if (is_named(mr->region, key)) {
		region = mr->region;
		refcount_inc(&region->refs);
	}
	unlock(mr);
	return region;
}

/* Ends the region, and returns one that nobody else can see. */
static struct zwk_region *vacate(struct zwk_frmr *mr)
{
	struct zwk_region *fresh;

	zwk_region_end(mr->region);
	/* Pairs with the last holder's put. */
	if (atomic_read_acquire(&mr->region->refs.refs) == 1)
		return mr->region;
	fresh = make_region(mr, GFP_ATOMIC | __GFP_MEMALLOC);
	if (fresh) {
		zw_host_mr_put(&mr->region->core);
		mr->region = fresh;
	}
	return fresh;
}

bool zwk_frmr_bind(struct zwk_frmr *mr, const struct zw_qp *core,
		   const struct zw_request *req)
{
	u32 count = READ_ONCE(mr->count), size = READ_ONCE(mr->ib.page_size);
	u64 addr = req->remote_addr, offset = addr & (size - 1);
	u64 address = READ_ONCE(mr->address);
	struct zwk_region *region;

	if (!is_power_of_2(size) || req->binding.length > ZW_MAX_MESSAGE ||
	    offset + req->binding.length > (u64)count * size || !lock_for(mr, core))
		return false;
	region = vacate(mr);
	if (region) {
		region->core.base = addr;
		/* Some ULPs, such as SMC-R, tell the peer the DMA address and never read iova. */
		region->core.alias = addr == (address & (size - 1)) ? address - addr : 0;
		region->core.length = req->binding.length;
		region->core.access = req->binding.access &
				      (ZW_LOCAL_WRITE | ZW_REMOTE_ACCESS);
		region->origin = addr - offset;
		region->block_shift = ilog2(size);
		memcpy(region->blocks, mr->blocks, flex_array_size(mr, blocks, count));
		region->key = req->remote_key;
		region->ended = false;
	}
	unlock(mr);
	return region;
}

bool zwk_frmr_invalidate(struct zwk_frmr *mr, const struct zw_qp *core,
			 u32 key, bool by_peer)
{
	bool done;

	if (!lock_for(mr, core))
		return false;
	if (is_named(mr->region, key))
		done = !by_peer || (mr->region->core.access & ZW_REMOTE_ACCESS);
	else
		done = !by_peer && mr->region->ended;
	if (done)
		zwk_region_end(mr->region);
	unlock(mr);
	return done;
}
