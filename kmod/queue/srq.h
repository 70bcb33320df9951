/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_QUEUE_SRQ_H
#define ZWK_QUEUE_SRQ_H

#include "core/srq.h"
#include "kmod/queue/ring.h"

struct zwk_qp;

struct zwk_srq {
	struct ib_srq ib;
	unsigned long doorbell;		/* its context's */
	u32 number;
	struct list_head targets;	/* that have selected it; see xrc.c */

	spinlock_t lock;		/* guards the rest */
	struct zwk_ring rq;
	struct zw_srq_waiters waiters;
	u32 limit;
};

static inline struct zwk_srq *zwk_srq(struct ib_srq *ibsrq)
{
	return container_of(ibsrq, struct zwk_srq, ib);
}

int zwk_srq_init(struct zwk_srq *srq, struct ib_srq_init_attr *init, struct ib_udata *udata);
int zwk_modify_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr,
		   enum ib_srq_attr_mask mask, struct ib_udata *udata);
int zwk_query_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr);
void zwk_srq_free(struct zwk_srq *srq);

/* The receives that @qp may take. */
u32 zwk_srq_count(struct zwk_srq *srq, struct zwk_qp *qp);
bool zwk_srq_take(struct zwk_srq *srq, struct zwk_qp *qp, struct zw_receive *recv);
void zwk_srq_drop(struct zwk_srq *srq);
/* After each round of progress. A QP that lacks a receive is woken when its turn comes. */
void zwk_srq_update(struct zwk_srq *srq, struct zwk_qp *qp);
void zwk_srq_forget(struct zwk_srq *srq, struct zwk_qp *qp);
void zwk_srq_wake_waiters(struct zwk_srq *srq);
int zwk_srq_doorbell(unsigned long number, unsigned long doorbell);

#endif
