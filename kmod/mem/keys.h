/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The memory behind a key. A process has registered regions, and windows' bindings to
 * them. A ULP has fast registrations, and the DMA region.
 */
#ifndef ZWK_MEM_KEYS_H
#define ZWK_MEM_KEYS_H

#include <linux/mm.h>
#include <linux/random.h>

#include "core/mr.h"
#include "kmod/device/device.h"
#include "kmod/mem/odp.h"

/* The device's table holds regions, and with these tags windows and fast MRs. */
#define ZWK_MW_TAG	1
#define ZWK_FRMR_TAG	3

static inline u32 zwk_first_key(u32 index)
{
	return index << ZW_KEY_SHIFT | get_random_u8();
}

struct zwk_region {
	struct zw_mr core;
	struct page **pages;	/* a process's, if they are pinned */
	struct zwk_odp *odp;	/* if they are not */
	void **blocks;		/* a fast registration's */
	u64 origin;		/* the address of the first one's first byte */
	u8 block_shift;
	u32 key;
	bool dma;		/* a kernel PD's own, which outlives that PD's QPs */
	refcount_t refs;	/* its key's, and unless it is that, one for each get */
	struct rcu_head rcu;

	spinlock_t lock;	/* if revocable: held over each access, guards ended */
	bool ended;
};

static inline struct zwk_region *zwk_region(struct zw_mr *core)
{
	return container_of(core, struct zwk_region, core);
}

/*
 * Random keys make the table four levels deep. So the newest registered region of each
 * residue is also here, for as long as it is in the table.
 */
static inline struct zwk_region **zwk_region_shortcut(struct zwk_device *device, u32 key)
{
	return &device->shortcuts[(key >> ZW_KEY_SHIFT) % ZWK_SHORTCUTS];
}

static inline bool zwk_region_is_pinned(struct zw_mr *core)
{
	return zwk_region(core)->pages;
}

static inline bool zwk_region_is_on_demand(const struct zw_mr *core)
{
	return ZWK_HAS_ODP && core->on_demand;
}

/* Of a pinned region: the entry for the page that holds @addr, and the offset there. */
static inline struct page **zwk_region_pages(struct zw_mr *core, u64 addr,
					     u32 *offset)
{
	const struct zwk_region *region = zwk_region(core);

	*offset = offset_in_page(addr - region->origin);
	return &region->pages[(addr - region->origin) >> PAGE_SHIFT];
}

void *zwk_region_map_unpinned(const struct zwk_region *region, u64 addr, u32 *len);

/* Maps @addr, and cuts *@len down to what is contiguous from there. */
static inline void *zwk_region_map(struct zw_mr *core, u64 addr, u32 *len)
{
	struct page **page;
	u32 offset, run;
	void *start;

	BUILD_BUG_ON(IS_ENABLED(CONFIG_HIGHMEM));
	if (!zwk_region_is_pinned(core))
		return zwk_region_map_unpinned(zwk_region(core), addr, len);
	page = zwk_region_pages(core, addr, &offset);
	start = page_address(*page) + offset;
	run = PAGE_SIZE - offset;
	while (run < *len && page_address(*++page) == start + run)
		run += PAGE_SIZE;
	*len = min(*len, run);
	return start;
}

/* Returns a process's region or binding with a reference, or NULL. */
struct zw_mr *zwk_region_get(struct zwk_device *device, u32 key);

bool __zwk_region_enter(struct zw_mr *core, u64 addr, u32 len, bool write);
void __zwk_region_leave(struct zw_mr *core);

static inline bool zwk_region_needs_no_lock(const struct zw_mr *core)
{
	return likely(!(core->revocable | core->on_demand));
}

/* Brackets an access. Returns false, holding nothing, if the region has ended or lacks a page. */
static inline bool zwk_region_enter(struct zw_mr *core, u64 addr, u32 len, bool write)
{
	return zwk_region_needs_no_lock(core) || __zwk_region_enter(core, addr, len, write);
}

static inline void zwk_region_leave(struct zw_mr *core)
{
	if (!zwk_region_needs_no_lock(core))
		__zwk_region_leave(core);
}

/* With bottom halves off. Waits for an access that is under way. */
void zwk_region_end(struct zwk_region *region);

#endif
