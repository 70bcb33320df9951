/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_CQ_H
#define ZWK_CQ_H

#include "compat.h"
#include "ring.h"

struct zwk_cq {
	struct ib_cq ib;
	spinlock_t lock;	/* guards the ring and tail */
	struct zwk_ring ring;
	u32 tail;
	bool timestamps;
	struct list_head spilled;	/* see poll.c; under the ring's own lock */
};

static inline struct zwk_cq *zwk_cq(struct ib_cq *ibcq)
{
	return container_of(ibcq, struct zwk_cq, ib);
}

int zwk_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
		  struct zwk_cq_call *call);
int zwk_resize_cq(struct ib_cq *ibcq, zwk_cq_size entries, struct ib_udata *udata);
int zwk_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags);
int zwk_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata);

/* Returns false if the CQ has overrun. */
bool zwk_cq_add(struct zwk_cq *cq, struct zw_completion_entry *entry,
		bool solicited);
/* Whether the entry that once made the tail @end has yet to be polled. */
bool zwk_cq_holds(struct zwk_cq *cq, u32 end);

/* poll.c */
int zwk_poll_cq(struct ib_cq *ibcq, int count, struct ib_wc *wc);
/* Keeps an entry that does not fit in the ring; returns false without memory. */
bool zwk_cq_spill(struct zwk_cq *cq, const struct zw_completion_entry *entry);
void zwk_cq_free_spilled(struct zwk_cq *cq);
int zwk_cq_arm(struct zwk_cq *cq, enum ib_cq_notify_flags flags);
/* Drops the unread completions of a QP that is being destroyed. */
void zwk_cq_forget(struct zwk_cq *cq, const struct ib_qp *ibqp);

#endif
