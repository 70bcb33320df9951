// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "kmod/queue/rq.h"

int zwk_rq_create(struct zwk_rq *queue, struct ib_udata *udata,
		  u32 *max_wr, u32 max_sge, struct zw_ring_info *info)
{
	int err = zwk_ring_create(&queue->ring, udata, *max_wr,
				  sizeof(struct zw_recv_entry) +
				  max_sge * sizeof(struct zw_sge), info);

	queue->max_sge = max_sge;
	*max_wr = queue->ring.entries;
	return err;
}

void zwk_copy_sges(struct zw_bound_sge *span, const struct zw_sge *sge, u32 count)
{
	for (; count--; span++, sge++)
		*span = (struct zw_bound_sge) {
			.addr = READ_ONCE(sge->addr),
			.length = READ_ONCE(sge->length),
			.key = READ_ONCE(sge->lkey),
		};
}

bool zwk_rq_take(struct zwk_rq *queue, struct zw_receive *recv)
{
	const struct zw_recv_entry *shared;
	u32 count;

	if (!zwk_rq_count(queue))
		return false;
	shared = zwk_ring_entry(&queue->ring, queue->head);
	count = READ_ONCE(shared->num_sge);
	recv->id = READ_ONCE(shared->wr_id);
	recv->status = ZW_SUCCESS;
	if (count > queue->max_sge || READ_ONCE(shared->reserved)) {
		recv->status = ZW_LOCAL_OPERATION_ERROR;
		count = 0;
	}
	recv->num_sge = count;
	zwk_copy_sges(recv->sges, (const void *)(shared + 1), count);
	WRITE_ONCE(queue->head, queue->head + 1);
	zwk_ring_consumed(&queue->ring, queue->head);
	return true;
}

void zwk_rq_drop(struct zwk_rq *queue)
{
	/* Follows the reading of the slot, as zwk_ring_consumed() does. */
	smp_store_release(&queue->ring.header->dropped, ++queue->dropped);
}
