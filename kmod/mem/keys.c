// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Finds memory by its key, and stores into it.
 *
 * A region is found under RCU and then counted. Only a locked QP does that, so
 * once a key is gone, locking each QP of the PD finds every lasting reference.
 * A revocable region is invalidated by a QP, which cannot wait for the others; so
 * each access to one holds its lock.
 *
 * All of a ULP's queues use its PD's DMA region for every command. So that is not counted,
 * and is found only by the QPs that it outlives.
 */
#include "kmod/mem/frmr.h"
#include "kmod/mem/keys.h"
#include "kmod/mem/mr.h"
#include "kmod/mem/mw.h"
#include "kmod/qp.h"
#include "kmod/sched/wake.h"

/* Under RCU. Sets *@tag to what kind of thing it returns. */
static void *look_up(struct zwk_device *device, u32 key, unsigned int *tag)
{
	void *entry = xa_load(&device->regions, key >> ZW_KEY_SHIFT);

	*tag = xa_pointer_tag(entry);
	return xa_untag_pointer(entry);
}

static struct zwk_region *hold_region(const struct zw_qp *core, struct zwk_region *region, u32 key)
{
	if (!region || region->key != key)
		return NULL;
	if (region->dma)
		return region->core.pd == core->pd || region->core.pd == core->setup.srq_pd ?
		       region : NULL;
	return refcount_inc_not_zero(&region->refs) ? region : NULL;
}

static noinline struct zwk_region *get_from_table(struct zw_qp *core, u32 key)
{
	unsigned int tag;
	void *found = look_up(zwk_qp_of(core)->device, key, &tag);

	if (tag == ZWK_FRMR_TAG)
		return zwk_frmr_get(found, core, key);
	return hold_region(core, tag ? zwk_mw_binding(found) : found, key);
}

struct zw_mr *zw_host_mr_get(struct zw_qp *core, u32 key)
{
	struct zwk_region **shortcut = zwk_region_shortcut(zwk_qp_of(core)->device, key);
	struct zwk_region *region;

	rcu_read_lock();
	region = hold_region(core, READ_ONCE(*shortcut), key) ?: get_from_table(core, key);
	rcu_read_unlock();
	return region ? &region->core : NULL;
}

struct zw_mr *zwk_region_get(struct zwk_device *device, u32 key)
{
	struct zwk_region *region = NULL;
	unsigned int tag;
	void *found;

	rcu_read_lock();
	found = look_up(device, key, &tag);
	if (tag != ZWK_FRMR_TAG)
		region = tag ? zwk_mw_binding(found) : found;
	if (region && (region->key != key || region->dma || !refcount_inc_not_zero(&region->refs)))
		region = NULL;
	rcu_read_unlock();
	return region ? &region->core : NULL;
}

static noinline void last_put(struct zw_mr *core)
{
	if (core->parent)
		zwk_binding_free(zwk_region(core));
	else if (zwk_region(core)->blocks)
		kfree(zwk_region(core));
	else
		complete(&zwk_mr_of(core)->unused);
}

void zw_host_mr_put(struct zw_mr *core)
{
	if (!zwk_region(core)->dma && refcount_dec_and_test(&zwk_region(core)->refs))
		last_put(core);
}

bool zw_host_bind(struct zw_qp *core, const struct zw_request *req)
{
	unsigned int tag;
	void *found;
	bool done;

	rcu_read_lock();
	found = look_up(zwk_qp_of(core)->device, req->remote_key, &tag);
	if (tag == ZWK_FRMR_TAG)
		done = zwk_frmr_bind(found, core, req);
	else
		done = tag && zwk_mw_bind(found, core, req);
	rcu_read_unlock();
	return done;
}

bool zw_host_invalidate(struct zw_qp *core, u32 key, bool by_peer)
{
	unsigned int tag;
	void *found;
	bool done;

	rcu_read_lock();
	found = look_up(zwk_qp_of(core)->device, key, &tag);
	if (tag == ZWK_FRMR_TAG)
		done = zwk_frmr_invalidate(found, core, key, by_peer);
	else
		done = tag && zwk_mw_invalidate(found, core, key, by_peer);
	rcu_read_unlock();
	return done;
}

void *zwk_region_map_unpinned(const struct zwk_region *region, u64 addr, u32 *len)
{
	u64 at = addr - region->origin;
	u32 size = 1U << region->block_shift, offset = at & (size - 1);

	if (zwk_region_is_on_demand(&region->core)) {
		*len = min_t(u32, *len, PAGE_SIZE - offset_in_page(at));
		return zwk_odp_map(region->odp, at);
	}
	/* In the DMA region, an address is a virtual one. */
	if (!region->blocks)
		return (void *)(uintptr_t)addr;
	*len = min(*len, size - offset);
	return region->blocks[at >> region->block_shift] + offset;
}

void zwk_region_end(struct zwk_region *region)
{
	spin_lock(&region->lock);
	region->ended = true;
	spin_unlock(&region->lock);
}

static bool enter_revocable(struct zw_mr *core)
{
	struct zwk_region *region = zwk_region(core);

	if (!core->revocable)
		return true;
	spin_lock_bh(&region->lock);
	if (!region->ended) {
		__release(&region->lock);
		return true;
	}
	spin_unlock_bh(&region->lock);
	return false;
}

static void leave_revocable(struct zw_mr *core)
{
	if (core->revocable) {
		__acquire(&zwk_region(core)->lock);
		spin_unlock_bh(&zwk_region(core)->lock);
	}
}

noinline bool __zwk_region_enter(struct zw_mr *core, u64 addr, u32 len, bool write)
{
	const struct zwk_region *region = zwk_region(core);

	if (!enter_revocable(core))
		return false;
	if (!zwk_region_is_on_demand(core) ||
	    zwk_odp_enter(region->odp, addr - region->origin, len, write))
		return true;
	leave_revocable(core);
	return false;
}

noinline void __zwk_region_leave(struct zw_mr *core)
{
	if (zwk_region_is_on_demand(core))
		zwk_odp_leave(zwk_region(core)->odp);
	leave_revocable(core);
}

bool zw_host_mr_has_ended(struct zw_mr *region)
{
	if (!enter_revocable(region))
		return true;
	leave_revocable(region);
	return false;
}

bool zw_host_mr_is_present(struct zw_qp *core, struct zw_mr *region, u64 addr, u32 len, bool write)
{
	if (!zwk_region_enter(region, addr, len, write))
		return false;
	zwk_region_leave(region);
	return true;
}

void zw_host_fault_begin(struct zw_qp *core, struct zw_mr *mr, u64 addr, u32 len, u32 ahead,
			 bool write)
{
	const struct zwk_region *region = zwk_region(mr);
	struct zwk_qp *qp = zwk_qp_of(core);

	if (ZWK_HAS_ODP)
		qp->faults[write] = zwk_odp_fault(region->odp, qp, addr - region->origin, len,
						  ahead, write);
	if (!qp->faults[write])
		zwk_wake_by(qp, jiffies + 1);
}

enum zw_fault_status zw_host_fault_status(struct zw_qp *core, bool write)
{
	const struct zwk_odp_fault *fault = zwk_qp_of(core)->faults[write];
	int status = fault ? READ_ONCE(fault->fault.status) : 0;

	if (status == -EINPROGRESS)
		return ZW_FAULT_PENDING;
	return status && status != -ECANCELED ? ZW_FAULT_FAILED : ZW_FAULT_OVER;
}

void zw_host_fault_end(struct zw_qp *core, bool write)
{
	struct zwk_qp *qp = zwk_qp_of(core);

	if (ZWK_HAS_ODP && qp->faults[write])
		zwk_odp_fault_put(qp->faults[write]);
	qp->faults[write] = NULL;
}

/* An aligned word goes in one store, so that a poller never sees half of it. */
static u32 store_word(void *to, const u8 *from, u32 len)
{
	u64 wide;
	u32 word;

	if (len >= sizeof(wide) && IS_ALIGNED((unsigned long)to, sizeof(wide))) {
		memcpy(&wide, from, sizeof(wide));
		WRITE_ONCE(*(u64 *)to, wide);
		return sizeof(wide);
	}
	if (len >= sizeof(word) && IS_ALIGNED((unsigned long)to, sizeof(word))) {
		memcpy(&word, from, sizeof(word));
		WRITE_ONCE(*(u32 *)to, word);
		return sizeof(word);
	}
	WRITE_ONCE(*(u8 *)to, *from);
	return 1;
}

bool zw_host_place_last(struct zw_mr *region, u64 addr, const u8 *from,
			u32 len)
{
	if (!zwk_region_enter(region, addr, len, true))
		return false;
	while (len) {
		u32 piece = 1;
		void *to = zwk_region_map(region, addr, &piece);

		/* Pairs with the program's reading the data after its last byte. */
		smp_wmb();
		piece = store_word(to, from, len);
		addr += piece;
		from += piece;
		len -= piece;
	}
	/* Whoever sees a byte of the next message must see all of this one. */
	smp_wmb();
	zwk_region_leave(region);
	return true;
}

bool zw_host_atomic(struct zw_mr *region, const struct zw_atomic *atomic,
		    u64 *old)
{
	u32 len = sizeof(*old);
	u64 *word;

	if (!zwk_region_enter(region, atomic->offset, len, true))
		return false;
	word = zwk_region_map(region, atomic->offset, &len);
	/* A ULP's registration can give any address to a word. */
	if (!IS_ALIGNED((unsigned long)word, sizeof(*word))) {
		zwk_region_leave(region);
		return false;
	}
	do {
		*old = READ_ONCE(*word);
	} while (cmpxchg64(word, *old, zw_atomic_apply(atomic, *old)) != *old);
	zwk_region_leave(region);
	return true;
}
