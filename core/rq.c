// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Matches the peer's Sends to receives. */
#include "internal.h"

bool zw_rq_take(struct zw_qp *qp)
{
	struct zw_receive *receive = &qp->rq.receive;
	const void *shared = qp->setup.srq_pd;

	if (qp->rq.filling)
		return true;
	if (!zw_host_recv_take(qp, receive))
		return false;
	qp->rq.rnr = false;
	qp->rq.filling = true;
	qp->rq.filled = 0;
	if (!receive->status)
		receive->status = zw_sges_bind(qp, shared ? shared : qp->pd,
					       receive->sges, receive->num_sge,
					       ZW_LOCAL_WRITE, &receive->length);
	receive->on_demand = !receive->status &&
			     zw_sges_are_on_demand(receive->sges, receive->num_sge);
	return true;
}

void zw_rq_complete(struct zw_qp *qp, struct zw_completion *done)
{
	struct zw_receive *receive = &qp->rq.receive;

	done->id = receive->id;
	if (done->op != ZW_OP_RECEIVE_WRITE)
		done->op = ZW_OP_RECEIVE;
	zw_sges_release(receive->sges, receive->num_sge);
	qp->rq.filling = false;
	zw_host_complete(qp, done);
}

/* Programs expect a request to complete before its answer. An ack sees to that itself. */
static void deliver(struct zw_qp *qp, struct zw_completion *done)
{
	if (!qp->ext.on)
		zw_sq_retire_until(qp, qp->tx.confirmed);
	qp->rq.msn++;
	zw_rq_complete(qp, done);
}

static void skip(struct zw_qp *qp)
{
	qp->rx.dropped = true;
	qp->rq.skipping = !(qp->rx.header.control & ZW_DDP_LAST);
	if (qp->rq.skipping)
		return;
	qp->rq.msn++;
	zw_host_count(qp, ZW_DATAGRAMS_DROPPED, 1);
}

static void not_ready(struct zw_qp *qp)
{
	if (qp->setup.transport == ZW_UC) {
		skip(qp);
		return;
	}
	if (!qp->rq.rnr)
		zw_host_count(qp, ZW_LATE_RECEIVES, 1);
	qp->rq.rnr = true;
	if (qp->ext.on)
		zw_ext_rnr_nak(qp);
}

/* Also opens an Immediate Data message, which uses none of its receive's room. */
u32 zw_rq_open_send(struct zw_qp *qp)
{
	const struct zw_header *header = &qp->rx.header;
	bool immediate = zw_is_immediate(header->opcode);
	struct zw_receive *receive = &qp->rq.receive;

	if (header->msn != qp->rq.msn)
		return ZW_ERR_MSN;
	if (qp->rq.skipping || (immediate && qp->rx.write_lost) ||
	    !zw_rq_take(qp)) {
		not_ready(qp);
		return ZW_NO_ERROR;
	}
	if (receive->status)
		return ZW_ERR_LOCAL;
	if (immediate)
		return ZW_NO_ERROR;
	if (header->offset + header->length > receive->length) {
		receive->status = ZW_LOCAL_LENGTH_ERROR;
		return header->offset > receive->length ?
		       ZW_ERR_MESSAGE_OFFSET : ZW_ERR_TOO_LONG;
	}
	if (qp->setup.in_order_only && header->offset != qp->rq.filled)
		return ZW_ERR_MESSAGE_OFFSET;
	qp->rq.filled += header->length;
	qp->rx.sink = (struct zw_cursor) { receive->sges, header->offset };
	qp->rx.on_demand = receive->on_demand;
	return ZW_NO_ERROR;
}

u32 zw_rq_send_placed(struct zw_qp *qp)
{
	const struct zw_header *header = &qp->rx.header;
	struct zw_completion done = {
		.length = header->offset + header->length,
	};

	if (!(header->control & ZW_DDP_LAST))
		return ZW_NO_ERROR;
	if (header->opcode == ZW_SEND_SE || header->opcode == ZW_SEND_SE_INV)
		done.flags |= ZW_WORK_SOLICITED;
	if (header->opcode == ZW_SEND_INV || header->opcode == ZW_SEND_SE_INV) {
		if (!zw_host_invalidate(qp, header->stag, true))
			return ZW_ERR_CANNOT_INVALIDATE;
		done.flags |= ZW_WORK_INVALIDATE;
		done.invalidated_key = header->stag;
	} else if (qp->ext.on && (header->control & ZW_DDP_IMMEDIATE)) {
		done.flags |= ZW_WORK_IMMEDIATE;
		done.immediate = header->stag;
	}
	deliver(qp, &done);
	return ZW_NO_ERROR;
}

/* The message does not carry the length of the Write that it follows. */
void zw_rq_immediate(struct zw_qp *qp, const u8 *body)
{
	struct zw_completion done = {
		.op = ZW_OP_RECEIVE_WRITE,
		.flags = ZW_WORK_IMMEDIATE,
		.immediate = zw_get32(body),
		.length = qp->rx.written,
	};

	if (qp->rx.header.opcode == ZW_IMMEDIATE_SE)
		done.flags |= ZW_WORK_SOLICITED;
	qp->rx.written = 0;
	deliver(qp, &done);
}

bool zw_rq_revoke(struct zw_qp *qp, const struct zw_mr *mr)
{
	struct zw_receive *receive = &qp->rq.receive;

	if (!qp->rq.filling ||
	    !zw_sges_use(receive->sges, receive->num_sge, mr))
		return false;
	if (qp->state < ZW_CLOSING)
		receive->status = ZW_LOCAL_PROTECTION_ERROR;
	return true;
}

void zw_rq_flush(struct zw_qp *qp)
{
	struct zw_completion done = { .error = qp->error };
	struct zw_receive *receive = &qp->rq.receive;
	u32 count = qp->setup.srq_pd ? 0 : zw_host_recv_count(qp);

	if (qp->rq.filling) {
		done.status = receive->status ? receive->status : ZW_FLUSHED;
		zw_rq_complete(qp, &done);
	}
	done.status = ZW_FLUSHED;
	while (count-- && zw_host_recv_take(qp, receive)) {
		receive->num_sge = 0;
		zw_rq_complete(qp, &done);
	}
}
