/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_CQ_H
#define ZWK_CQ_H

#include "compat.h"
#include "ring.h"

struct zwk_cq {
	struct ib_cq ib;
	spinlock_t lock;	/* guards tail, the ring's flags and its entries */
	struct zwk_ring ring;
	u32 tail;
};

static inline struct zwk_cq *zwk_cq(struct ib_cq *ibcq)
{
	return container_of(ibcq, struct zwk_cq, ib);
}

int zwk_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		  struct zwk_cq_call *call);
int zwk_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata);

/* Returns false if the CQ has overrun. */
bool zwk_cq_add(struct zwk_cq *cq, const struct zw_completion_entry *entry,
		bool solicited);

#endif
