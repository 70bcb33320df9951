/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_CONTEXT_H
#define ZWK_CONTEXT_H

#include <rdma/uverbs_ioctl.h>

struct zwk_context {
	struct ib_ucontext ib;
	/* Never reused; ties QPs to a doorbell, which may outlive the context. */
	unsigned long serial;
	struct zwk_agenda *agenda;

	struct mutex lock;		/* guards the rest, and what is used in each block */
	struct list_head blocks;	/* of ring memory; see ring.c */
	unsigned long block_pages;	/* in all of those */
	u64 blocks_made;
};

static inline struct zwk_context *zwk_context_of(struct ib_udata *udata)
{
	return rdma_udata_to_drv_context(udata, struct zwk_context, ib);
}

/* 0 for a kernel consumer. */
static inline unsigned long zwk_context_serial(struct ib_udata *udata)
{
	return udata ? zwk_context_of(udata)->serial : 0;
}

int zwk_alloc_context(struct ib_ucontext *ibctx, struct ib_udata *udata);
void zwk_dealloc_context(struct ib_ucontext *ibctx);
void zwk_disassociate_context(struct ib_ucontext *ibctx);

#endif
