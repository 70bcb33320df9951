/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MEM_ODP_H
#define ZWK_MEM_ODP_H

#include <rdma/uverbs_ioctl.h>

#include "kmod/mem/pager.h"

/* Without it, nothing calls the functions here, and they are not built. */
#define ZWK_HAS_ODP	IS_ENABLED(CONFIG_MMU_NOTIFIER)

struct zwk_odp;

/* A fault on some of a region's pages. */
struct zwk_odp_fault {
	struct zwk_fault fault;
	struct kref refs;		/* its worker's, and that of whoever waits */
	struct zwk_odp *odp;
	struct list_head node;		/* in the region's list */
	unsigned long first, needed, wanted;	/* in pages, from the region's first */
	unsigned int flags;		/* FOLL_* */
};

/* For the calling process's memory, from the page of @start. */
struct zwk_odp *zwk_odp_create(unsigned long start, u64 length);
/* No QP may hold the region any more. Faults that are under way are cancelled. */
void zwk_odp_destroy(struct zwk_odp *odp);

/* Offsets count from the first page. This returns false, holding nothing, if a page is absent. */
bool zwk_odp_enter(struct zwk_odp *odp, u64 offset, u32 len, bool write);
void *zwk_odp_map(struct zwk_odp *odp, u64 offset);
void zwk_odp_leave(struct zwk_odp *odp);

/* Returns NULL if there is no memory, or too many are queued. */
struct zwk_odp_fault *zwk_odp_fault(struct zwk_odp *odp, struct zwk_qp *qp, u64 offset, u32 len,
				    u32 ahead, bool write);
/* Cancels it if it is still pending. */
void zwk_odp_fault_put(struct zwk_odp_fault *fault);

int zwk_advise_mr(struct ib_pd *ibpd, enum ib_uverbs_advise_mr_advice advice, u32 flags,
		  struct ib_sge *sges, u32 count, struct uverbs_attr_bundle *attrs);

#endif
