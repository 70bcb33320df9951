/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A ring of receives: a QP's own, or a shared one. */
#ifndef ZWK_QUEUE_RQ_H
#define ZWK_QUEUE_RQ_H

#include "core/work.h"
#include "kmod/queue/ring.h"

struct zwk_rq {
	struct zwk_ring ring;
	u32 head;
	u32 dropped;
	u32 max_sge;
};

/* Raises *@max_wr to what the ring holds. */
int zwk_rq_create(struct zwk_rq *queue, struct ib_udata *udata,
		  u32 *max_wr, u32 max_sge, struct zw_ring_info *info);

static inline u32 zwk_rq_count(const struct zwk_rq *queue)
{
	return zwk_ring_posted(&queue->ring, READ_ONCE(queue->head));
}

bool zwk_rq_take(struct zwk_rq *queue, struct zw_receive *recv);
/* Frees the slot of a receive that was taken, and whose completion nobody will poll. */
void zwk_rq_drop(struct zwk_rq *queue);

/* Reads each shared SGE once. */
void zwk_copy_sges(struct zw_bound_sge *span, const struct zw_sge *sge, u32 count);

#endif
