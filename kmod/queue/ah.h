/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Address handles. The address itself travels in each request. */
#ifndef ZWK_QUEUE_AH_H
#define ZWK_QUEUE_AH_H

#include <rdma/ib_verbs.h>

struct zwk_ah {
	struct ib_ah ib;
	struct rdma_ah_attr attr;	/* holds no reference */
};

static inline struct zwk_ah *zwk_ah(struct ib_ah *ibah)
{
	return container_of(ibah, struct zwk_ah, ib);
}

/* ULPs call these in atomic context. */
int zwk_create_ah(struct ib_ah *ibah, struct rdma_ah_init_attr *init,
		  struct ib_udata *udata);
int zwk_query_ah(struct ib_ah *ibah, struct rdma_ah_attr *attr);
int zwk_destroy_ah(struct ib_ah *ibah, u32 flags);

#endif
