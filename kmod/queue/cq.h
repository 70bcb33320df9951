/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_QUEUE_CQ_H
#define ZWK_QUEUE_CQ_H

#include "kmod/base/compat.h"
#include "kmod/queue/ring.h"

/* A CQ's QPs that have work which a thread that polls it could do; see sched/busy_poll.c. */
struct zwk_busy_poll {
	spinlock_t lock;	/* guards the next two */
	struct list_head nodes;
	u32 *first;		/* in the ring's header: the number of the oldest one's QP */
	atomic_t pollers;	/* threads that are running one of the CQ's QPs */
};

struct zwk_cq {
	struct ib_cq ib;
	spinlock_t lock;	/* guards the ring and tail */
	struct zwk_ring ring;
	u32 tail;
	bool timestamps;
	int cpu;		/* its vector's, or WORK_CPU_UNBOUND */
	struct list_head spilled;	/* see ulp_poll.c; under the ring's own lock */
	struct zwk_busy_poll busy_poll;
};

static inline struct zwk_cq *zwk_cq(struct ib_cq *ibcq)
{
	return container_of(ibcq, struct zwk_cq, ib);
}

/* Where the workers of a QP with these CQs, or with none, run. Input is the most of their work. */
static inline int zwk_cpu_of_cqs(const struct zwk_cq *send_cq, const struct zwk_cq *recv_cq)
{
	if (!recv_cq)
		return WORK_CPU_UNBOUND;
	return recv_cq->cpu != WORK_CPU_UNBOUND ? recv_cq->cpu : send_cq->cpu;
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

#endif
