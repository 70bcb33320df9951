/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MR_H
#define ZWK_MR_H

#include <rdma/ib_verbs.h>

#include "region.h"

struct zwk_pd {
	struct ib_pd ib;
	struct mutex lock;	/* guards the rest */
	struct list_head qps;
	struct list_head windows;
	bool abandoned;
};

struct zwk_mr {
	struct ib_mr ib;
	struct zwk_region region;
	struct ib_umem *umem;
	int access;
	atomic_t windows;	/* bound to it; -1 once it may get no more */
	struct completion unused;
};

static inline struct zwk_pd *zwk_pd(struct ib_pd *ibpd)
{
	return container_of(ibpd, struct zwk_pd, ib);
}

static inline struct zwk_mr *zwk_mr_of(struct zw_mr *core)
{
	return container_of(core, struct zwk_mr, region.core);
}

int zwk_alloc_pd(struct ib_pd *ibpd, struct ib_udata *udata);
int zwk_dealloc_pd(struct ib_pd *ibpd, struct ib_udata *udata);
/* Call before one of its keys goes. */
void zwk_pd_stop_if_dead(struct zwk_pd *pd);
struct ib_dmah;

struct ib_mr *zwk_reg_mr(struct ib_pd *ibpd, u64 start, u64 length, u64 iova,
			 int access, struct ib_dmah *dmah, struct ib_udata *udata);
struct ib_mr *zwk_rereg_mr(struct ib_mr *ibmr, int flags, u64 start, u64 length,
			   u64 iova, int access, struct ib_pd *ibpd,
			   struct ib_udata *udata);
struct ib_mr *zwk_get_dma_mr(struct ib_pd *ibpd, int access);
int zwk_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata);

#endif
