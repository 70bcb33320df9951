/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MR_H
#define ZWK_MR_H

#include <linux/mm.h>
#include <rdma/ib_verbs.h>

#include "../core/region.h"

/* Keeps the table of pages within what kvmalloc() gives. */
#define ZWK_MAX_MR_SIZE	(1ULL << 39)

struct zwk_pd {
	struct ib_pd ib;
	struct mutex lock;	/* guards qps */
	struct list_head qps;
};

struct zwk_mr {
	struct ib_mr ib;
	struct zw_region region;
	struct ib_umem *umem;
	struct page **pages;
	refcount_t refs;	/* its key's, and one for each get */
	struct completion unused;
	struct rcu_head rcu;
};

static inline struct zwk_pd *zwk_pd(struct ib_pd *ibpd)
{
	return container_of(ibpd, struct zwk_pd, ib);
}

/* The entry for the page that holds @addr, at offset_in_page(addr). */
static inline struct page **zwk_region_pages(struct zw_region *region, u64 addr)
{
	struct zwk_mr *mr = container_of(region, struct zwk_mr, region);

	return &mr->pages[(addr >> PAGE_SHIFT) - (region->base >> PAGE_SHIFT)];
}

/* Maps @addr, and cuts *@len down to what is contiguous from there. */
static inline void *zwk_region_map(struct zw_region *region, u64 addr, u32 *len)
{
	struct page **page = zwk_region_pages(region, addr);
	void *start = page_address(*page) + offset_in_page(addr);
	u32 run = PAGE_SIZE - offset_in_page(addr);

	BUILD_BUG_ON(IS_ENABLED(CONFIG_HIGHMEM));
	while (run < *len && page_address(*++page) == start + run)
		run += PAGE_SIZE;
	*len = min(*len, run);
	return start;
}

int zwk_alloc_pd(struct ib_pd *ibpd, struct ib_udata *udata);
int zwk_dealloc_pd(struct ib_pd *ibpd, struct ib_udata *udata);
struct ib_mr *zwk_reg_mr(struct ib_pd *ibpd, u64 start, u64 length, u64 iova,
			 int access, struct ib_udata *udata);
int zwk_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata);

#endif
