/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A ring of receives: a QP's own, or a shared one. */
#ifndef ZWK_RECEIVES_H
#define ZWK_RECEIVES_H

#include "../core/work.h"
#include "ring.h"

struct zwk_receives {
	struct zwk_ring ring;
	u32 head;
	u32 dropped;
	u32 max_sge;
};

/* Raises *@max_wr to what the ring holds. */
int zwk_receives_create(struct zwk_receives *queue, struct ib_udata *udata,
			u32 *max_wr, u32 max_sge, struct zw_ring_info *info);

static inline u32 zwk_receives_count(const struct zwk_receives *queue)
{
	return zwk_ring_posted(&queue->ring, READ_ONCE(queue->head));
}

bool zwk_receives_take(struct zwk_receives *queue, struct zw_receive *recv);
/* Frees the slot of a receive that was taken, and whose completion nobody will poll. */
void zwk_receives_drop(struct zwk_receives *queue);

/* Reads each shared SGE once. */
void zwk_copy_spans(struct zw_bound_sge *span, const struct zw_sge *sge, u32 count);

#endif
