/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The memory behind a key: a registered region, or a window's binding to one. */
#ifndef ZWK_REGION_H
#define ZWK_REGION_H

#include <linux/mm.h>

#include "../core/region.h"

/* A key is 24 random bits that index the device's table, and 8 more. */
#define ZWK_KEY_SHIFT	8
/* The table holds regions, and windows with this tag. */
#define ZWK_WINDOW_TAG	1

struct zwk_region {
	struct zw_region core;
	struct page **pages;
	u64 origin;		/* the address of the first page's first byte */
	u32 key;
	refcount_t refs;	/* its key's, and one for each get */
	struct rcu_head rcu;

	spinlock_t lock;	/* a binding's: held over each store, guards ended */
	bool ended;
};

static inline struct zwk_region *zwk_region(struct zw_region *core)
{
	return container_of(core, struct zwk_region, core);
}

/* The entry for the page that holds @addr, and the offset in that page. */
static inline struct page **zwk_region_pages(struct zw_region *core, u64 addr,
					     u32 *offset)
{
	const struct zwk_region *region = zwk_region(core);

	*offset = offset_in_page(addr - region->origin);
	return &region->pages[(addr - region->origin) >> PAGE_SHIFT];
}

/* Maps @addr, and cuts *@len down to what is contiguous from there. */
static inline void *zwk_region_map(struct zw_region *core, u64 addr, u32 *len)
{
	u32 offset;
	struct page **page = zwk_region_pages(core, addr, &offset);
	void *start = page_address(*page) + offset;
	u32 run = PAGE_SIZE - offset;

	BUILD_BUG_ON(IS_ENABLED(CONFIG_HIGHMEM));
	while (run < *len && page_address(*++page) == start + run)
		run += PAGE_SIZE;
	*len = min(*len, run);
	return start;
}

/* Brackets a store. Returns false, holding nothing, if the region has ended. */
bool zwk_region_enter(struct zw_region *core);
void zwk_region_leave(struct zw_region *core);

#endif
