/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MEM_MR_H
#define ZWK_MEM_MR_H

#include <rdma/ib_verbs.h>

#include "kmod/base/compat.h"
#include "kmod/mem/keys.h"

struct zwk_pd {
	struct ib_pd ib;
	bool has_xrc;		/* it has had an XRC SRQ, so a target may hold its regions */
	struct mutex lock;	/* guards the rest */
	struct list_head qps;
	struct list_head mws;
	bool abandoned;
};

struct zwk_mr {
	struct ib_mr ib;
	struct zwk_region region;
	struct ib_umem *umem;
	u64 start;
	int access;
	atomic_t mws;	/* bound to it; -1 once it may get no more */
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

struct ib_mr *zwk_reg_mr(struct ib_pd *ibpd, u64 start, u64 length, u64 iova,
			 int access, zwk_after_dmah(struct ib_udata *udata));
struct ib_mr *zwk_rereg_mr(struct ib_mr *ibmr, int flags, u64 start, u64 length,
			   u64 iova, int access, struct ib_pd *ibpd,
			   struct ib_udata *udata);
struct ib_mr *zwk_get_dma_mr(struct ib_pd *ibpd, int access);

/* The steps of deregistration. The second returns false if a QP still holds the region. */
int zwk_mr_forbid_mws(struct zwk_mr *mr);
bool zwk_mr_unpublish(struct zwk_mr *mr);
void zwk_mr_free(struct zwk_device *device, struct zwk_mr *mr);

#endif
