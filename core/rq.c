// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Matches the peer's Sends to receives. */
#include "internal.h"

static void complete(struct zw_qp *qp, struct zw_completion *done)
{
	struct zw_receive *receive = &qp->rq.receive;

	done->id = receive->id;
	done->op = ZW_OP_RECEIVE;
	zw_spans_release(receive->spans, receive->span_count);
	qp->rq.filling = false;
	zw_host_complete(qp, done);
}

static void starve(struct zw_qp *qp)
{
	if (!qp->rq.starved)
		zw_host_count(qp, ZW_LATE_RECEIVES, 1);
	qp->rq.starved = true;
	if (qp->ext.on)
		zw_ext_refuse(qp);
}

u32 zw_rq_open_send(struct zw_qp *qp)
{
	const struct zw_header *header = &qp->rx.header;
	struct zw_rq *rq = &qp->rq;
	struct zw_receive *receive = &rq->receive;

	if (header->msn != rq->msn)
		return ZW_ERR_MSN;
	if (!rq->filling) {
		if (!zw_host_recv_take(qp, receive)) {
			starve(qp);
			return ZW_NO_ERROR;
		}
		rq->starved = false;
		rq->filling = true;
		if (!receive->status)
			receive->status = zw_spans_bind(qp, receive->spans,
							receive->span_count,
							ZW_LOCAL_WRITE,
							&receive->length);
		if (receive->status)
			return ZW_ERR_LOCAL;
	}
	if (header->offset + header->length > receive->length) {
		receive->status = ZW_LOCAL_LENGTH_ERROR;
		return header->offset > receive->length ?
		       ZW_ERR_MESSAGE_OFFSET : ZW_ERR_TOO_LONG;
	}
	qp->rx.sink = (struct zw_cursor) { receive->spans, header->offset };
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
		if (!zw_host_invalidate(qp, header->stag))
			return ZW_ERR_CANNOT_INVALIDATE;
		done.flags |= ZW_WORK_INVALIDATE;
		done.invalidated_key = header->stag;
	}
	qp->rq.msn++;
	complete(qp, &done);
	return ZW_NO_ERROR;
}

bool zw_rq_revoke(struct zw_qp *qp, const struct zw_region *region)
{
	struct zw_receive *receive = &qp->rq.receive;

	if (!qp->rq.filling ||
	    !zw_spans_use(receive->spans, receive->span_count, region))
		return false;
	if (qp->state == ZW_RUNNING)
		receive->status = ZW_LOCAL_PROTECTION_ERROR;
	return true;
}

void zw_rq_flush(struct zw_qp *qp)
{
	struct zw_completion done = { .error = qp->error };
	struct zw_receive *receive = &qp->rq.receive;
	u32 count = zw_host_recv_count(qp);

	if (qp->rq.filling) {
		done.status = receive->status ? receive->status : ZW_FLUSHED;
		complete(qp, &done);
	}
	done.status = ZW_FLUSHED;
	while (count-- && zw_host_recv_take(qp, receive)) {
		receive->span_count = 0;
		complete(qp, &done);
	}
}
