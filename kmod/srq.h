/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_SRQ_H
#define ZWK_SRQ_H

#include "receives.h"

struct zwk_qp;

struct zwk_srq {
	struct ib_srq ib;
	unsigned long context;		/* zwk_context.serial */
	u32 number;

	spinlock_t lock;		/* guards the rest */
	struct zwk_receives receives;
	struct list_head starved;	/* QPs to wake at the next doorbell */
	u32 limit;
};

static inline struct zwk_srq *zwk_srq(struct ib_srq *ibsrq)
{
	return container_of(ibsrq, struct zwk_srq, ib);
}

int zwk_create_srq(struct ib_srq *ibsrq, struct ib_srq_init_attr *init,
		   struct ib_udata *udata);
int zwk_modify_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr,
		   enum ib_srq_attr_mask mask, struct ib_udata *udata);
int zwk_query_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr);
int zwk_destroy_srq(struct ib_srq *ibsrq, struct ib_udata *udata);

bool zwk_srq_take(struct zwk_srq *srq, struct zw_receive *recv);
void zwk_srq_drop(struct zwk_srq *srq);
/* Has @qp woken at the next receive. Returns true if one has come already. */
bool zwk_srq_await(struct zwk_srq *srq, struct zwk_qp *qp);
void zwk_srq_forget(struct zwk_srq *srq, struct zwk_qp *qp);
void zwk_srq_wake_starved(struct zwk_srq *srq);
int zwk_srq_doorbell(unsigned long number, unsigned long context);

#endif
