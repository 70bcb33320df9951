// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Carries work between a QP's rings and the core. */
#include "cq.h"
#include "qp.h"

#define SEND_FLAGS (ZW_SEND_FENCE | ZW_SEND_SIGNALED | ZW_SEND_SOLICITED)

static_assert(ZW_MAX_SGE <= ZW_MAX_SPANS);
static_assert(ZW_SEND_FENCE == ZW_WORK_FENCE);
static_assert(ZW_SEND_SIGNALED == ZW_WORK_SIGNALED);
static_assert(ZW_SEND_SOLICITED == ZW_WORK_SOLICITED);

static void copy_spans(struct zw_span *span, const struct zw_sge *sge, u32 count)
{
	for (; count--; span++, sge++)
		*span = (struct zw_span) {
			.addr = READ_ONCE(sge->addr),
			.length = READ_ONCE(sge->length),
			.key = READ_ONCE(sge->lkey),
		};
}

static bool translate_opcode(struct zw_request *req, u8 opcode)
{
	switch (opcode) {
	case IB_UVERBS_WR_RDMA_WRITE:
		req->op = ZW_OP_WRITE;
		return true;
	case IB_UVERBS_WR_RDMA_READ:
		req->op = ZW_OP_READ;
		return true;
	case IB_UVERBS_WR_SEND_WITH_INV:
		req->flags |= ZW_WORK_INVALIDATE;
		fallthrough;
	default:
		req->op = ZW_OP_SEND;
		return opcode == IB_UVERBS_WR_SEND ||
		       opcode == IB_UVERBS_WR_SEND_WITH_INV;
	}
}

static bool is_well_formed(const struct zw_send_entry *entry,
			   const struct ib_qp_cap *cap)
{
	if ((entry->flags & ~(SEND_FLAGS | ZW_SEND_INLINE)) ||
	    entry->reserved0 || entry->reserved1 || entry->reserved2[0] ||
	    entry->reserved2[1])
		return false;
	if (entry->flags & ZW_SEND_INLINE)
		return !entry->num_sge &&
		       entry->inline_length <= cap->max_inline_data;
	return !entry->inline_length && entry->num_sge <= cap->max_send_sge;
}

bool zw_host_send_fetch(struct zw_qp *core, u32 index, struct zw_request *req)
{
	struct zwk_qp *qp = zwk_qp_of(core);
	const struct zw_send_entry *shared = zwk_ring_entry(&qp->send, index);
	struct zw_send_entry entry;

	if (!zwk_ring_posted(&qp->send, index))
		return false;
	entry = *shared;
	/* Keeps the compiler from reading the shared entry again. */
	barrier_data(&entry);

	req->id = entry.wr_id;
	req->remote_addr = entry.remote_addr;
	req->remote_key = entry.rkey;
	req->flags = (entry.flags & SEND_FLAGS) |
		     (qp->signal_all ? ZW_WORK_SIGNALED : 0);
	req->inline_data = NULL;
	req->span_count = 0;
	req->status = ZW_SUCCESS;
	if (!translate_opcode(req, entry.opcode) ||
	    !is_well_formed(&entry, &qp->cap)) {
		req->status = ZW_LOCAL_OPERATION_ERROR;
	} else if (entry.flags & ZW_SEND_INLINE) {
		req->inline_data = (const u8 *)(shared + 1);
		req->length = entry.inline_length;
	} else {
		req->span_count = entry.num_sge;
		copy_spans(req->spans, (const void *)(shared + 1), entry.num_sge);
	}
	return true;
}

void zw_host_send_retire(struct zw_qp *core, u32 index)
{
	zwk_ring_consumed(&zwk_qp_of(core)->send, index);
}

u32 zw_host_recv_count(struct zw_qp *core)
{
	struct zwk_qp *qp = zwk_qp_of(core);

	return zwk_ring_posted(&qp->recv, qp->recv_head);
}

bool zw_host_recv_take(struct zw_qp *core, struct zw_receive *recv)
{
	struct zwk_qp *qp = zwk_qp_of(core);
	const struct zw_recv_entry *shared;
	u32 count;

	if (!zw_host_recv_count(core))
		return false;
	shared = zwk_ring_entry(&qp->recv, qp->recv_head);
	count = READ_ONCE(shared->num_sge);
	recv->id = READ_ONCE(shared->wr_id);
	recv->status = ZW_SUCCESS;
	if (count > qp->cap.max_recv_sge || READ_ONCE(shared->reserved)) {
		recv->status = ZW_LOCAL_OPERATION_ERROR;
		count = 0;
	}
	recv->span_count = count;
	copy_spans(recv->spans, (const void *)(shared + 1), count);
	zwk_ring_consumed(&qp->recv, ++qp->recv_head);
	return true;
}

void zw_host_complete(struct zw_qp *core, const struct zw_completion *done)
{
	struct zwk_qp *qp = zwk_qp_of(core);
	struct ib_cq *cq = done->op == ZW_OP_RECEIVE ? qp->ib->recv_cq :
						       qp->ib->send_cq;
	struct zw_completion_entry entry = {
		.wr_id = done->id,
		.status = done->status,
		.opcode = done->op,
		.flags = done->flags & ZW_WORK_INVALIDATE ?
			 IB_WC_WITH_INVALIDATE : 0,
		.length = done->length,
		.qp_num = qp->ib->qp_num,
		.invalidated_rkey = done->invalidated_key,
		.vendor_error = done->error,
	};

	if (!qp->discarding &&
	    !zwk_cq_add(zwk_cq(cq), &entry,
			done->status || (done->flags & ZW_WORK_SOLICITED)))
		qp->overrun = true;
}

bool zwk_queues_publish(struct zwk_qp *qp, bool congested)
{
	struct zw_qp *core = &qp->core;
	u32 send = 0, recv = 0;
	bool missed;

	if (core->state == ZW_IDLE)
		send = ZW_RING_CLOSED;
	else if (zw_qp_wants_request(core) && !congested)
		send = ZW_RING_DOORBELL;
	if (core->state == ZW_IDLE && qp->state == IB_QPS_RESET)
		recv = ZW_RING_CLOSED;
	else if (zw_qp_wants_receive(core))
		recv = ZW_RING_DOORBELL;

	missed = zwk_ring_set_flags(&qp->send, send) &&
		 zwk_ring_posted(&qp->send, core->sq.fetched);
	return (zwk_ring_set_flags(&qp->recv, recv) &&
		zw_host_recv_count(core)) || missed;
}
