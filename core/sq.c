// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The send queue: requests leave, and complete, in the order they were posted.
 *
 * A request holds its regions from fetch to completion. It is done once it is in
 * the batch, unless it is a Read, or its pages are lent, or it is a Send that the
 * peer might refuse. Whatever follows such a Send completes after it, and so can
 * still be sent again.
 */
#include "internal.h"

static struct zw_request *slot(const struct zw_sq *sq, u32 index)
{
	return &sq->requests[index & (sq->depth - 1)];
}

static bool fetch(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;
	struct zw_request *req = slot(sq, sq->fetched);

	if (sq->fetched - sq->retired == sq->depth ||
	    !zw_host_send_fetch(qp, sq->fetched, req))
		return false;
	sq->fetched++;
	req->awaits = 0;
	req->reading = false;
	return true;
}

static void validate(struct zw_qp *qp, struct zw_request *req)
{
	bool read = req->op == ZW_OP_READ;

	if (req->status)
		return;
	if (read && (req->inline_data || !qp->terms.ord))
		req->status = ZW_LOCAL_OPERATION_ERROR;
	else if (!req->inline_data)
		req->status = zw_spans_bind(qp, req->spans, req->span_count,
					    read ? ZW_LOCAL_WRITE : 0,
					    &req->length);
	if (req->status)
		req->span_count = 0;
}

static bool must_wait(const struct zw_qp *qp, const struct zw_request *req)
{
	u32 reads = qp->sq.reads + qp->sq.rtr_read;

	return req->status || (reads && (req->flags & ZW_WORK_FENCE)) ||
	       (req->op == ZW_OP_READ && reads >= qp->terms.ord);
}

static void describe_read(const struct zw_request *req,
			  struct zw_message *message)
{
	struct zw_read_request read = {
		.sink_stag = ZW_SINK_STAG,
		.source_stag = req->remote_key,
		.source_offset = req->remote_addr,
		.length = req->length,
	};

	if (!read.length && !read.source_stag)
		read.source_stag = ZW_SINK_STAG;
	zw_read_request_encode(&read, message->body);
	zw_message_control(message, ZW_READ_REQUEST, ZW_QUEUE_READ, req->msn,
			   message->body, ZW_READ_REQUEST_SIZE);
}

static u8 send_opcode(u8 flags)
{
	if (flags & ZW_WORK_INVALIDATE)
		return flags & ZW_WORK_SOLICITED ? ZW_SEND_SE_INV : ZW_SEND_INV;
	return flags & ZW_WORK_SOLICITED ? ZW_SEND_SE : ZW_SEND;
}

static void describe_data(struct zw_qp *qp, const struct zw_request *req,
			  struct zw_message *message)
{
	struct zw_header *header = &message->header;

	zw_message_control(message, send_opcode(req->flags), ZW_QUEUE_SEND,
			   req->msn, req->inline_data, req->length);
	if (!req->inline_data) {
		message->spans = req->spans;
		message->lend = zw_frame_can_lend(qp, req->length);
		message->confirm = message->lend;
	}

	if (req->op == ZW_OP_WRITE) {
		header->opcode = ZW_WRITE;
		header->control = ZW_DDP_TAGGED;
		header->offset = req->remote_addr;
		header->stag = req->remote_key;
		if (!req->length && !header->stag)
			header->stag = ZW_SINK_STAG;
		return;
	}
	if (req->flags & ZW_WORK_INVALIDATE)
		header->stag = req->remote_key;
	if (qp->ext.on && !zw_before(req->msn, qp->ext.send_limit))
		message->confirm = true;
}

bool zw_sq_next(struct zw_qp *qp, struct zw_message *message)
{
	struct zw_sq *sq = &qp->sq;
	struct zw_request *req = slot(sq, sq->sent);

	if (qp->ext.waiting)
		return false;
	if (sq->sent == sq->fetched) {
		if (!fetch(qp))
			return false;
		validate(qp, req);
	}
	if (must_wait(qp, req))
		return false;

	if (req->op == ZW_OP_READ) {
		req->msn = sq->read_msn;
		describe_read(req, message);
	} else {
		req->msn = sq->send_msn;
		describe_data(qp, req, message);
	}
	return true;
}

void zw_sq_sent(struct zw_qp *qp, const struct zw_message *message)
{
	struct zw_sq *sq = &qp->sq;
	struct zw_request *req = slot(sq, sq->sent);

	req->awaits = message->confirm ? qp->tx.frames : 0;
	if (req->op == ZW_OP_SEND)
		sq->send_msn++;
	if (req->op == ZW_OP_READ) {
		req->reading = true;
		sq->read_msn++;
		if (!sq->reads++)
			sq->oldest_read = sq->sent;
	}
	sq->sent++;
}

/* Those that have left, and one that has begun to. */
static u32 end_of_started(const struct zw_qp *qp)
{
	return qp->sq.sent + (qp->tx.source == ZW_FROM_SQ);
}

bool zw_sq_rewind(struct zw_qp *qp, u32 msn)
{
	u32 index, end = end_of_started(qp);
	struct zw_sq *sq = &qp->sq;

	for (index = sq->retired; index != end; index++)
		if (slot(sq, index)->op == ZW_OP_SEND &&
		    slot(sq, index)->msn == msn)
			break;
	if (index == end)
		return false;

	if (qp->tx.source == ZW_FROM_SQ)
		qp->tx.source = ZW_FROM_NONE;
	while (sq->sent != index) {
		struct zw_request *req = slot(sq, --sq->sent);

		if (req->reading) {
			req->reading = false;
			sq->read_msn--;
			sq->reads--;
		}
	}
	if (!sq->reads)
		sq->read_placed = 0;
	sq->send_msn = msn;
	return true;
}

u32 zw_sq_open_response(struct zw_qp *qp)
{
	const struct zw_header *header = &qp->rx.header;
	struct zw_sq *sq = &qp->sq;
	const struct zw_request *req = slot(sq, sq->oldest_read);

	if (sq->rtr_read)
		return header->length ? ZW_ERR_SINK_BOUNDS : ZW_NO_ERROR;
	if (!sq->reads)
		return ZW_ERR_OPCODE;
	if (!header->length)
		return ZW_NO_ERROR;
	if (header->stag != ZW_SINK_STAG)
		return ZW_ERR_SINK_STAG;
	if (header->offset > req->length ||
	    header->length > req->length - header->offset ||
	    header->length > req->length - sq->read_placed)
		return ZW_ERR_SINK_BOUNDS;
	qp->rx.sink = (struct zw_cursor) { req->spans, header->offset };
	return ZW_NO_ERROR;
}

u32 zw_sq_response_placed(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;
	struct zw_request *req = slot(sq, sq->oldest_read);

	sq->read_placed += qp->rx.header.length;
	if (!(qp->rx.header.control & ZW_DDP_LAST))
		return ZW_NO_ERROR;
	if (sq->rtr_read) {
		sq->rtr_read = false;
		return ZW_NO_ERROR;
	}
	if (sq->read_placed != req->length)
		return ZW_ERR_MALFORMED;

	req->reading = false;
	sq->read_placed = 0;
	if (--sq->reads)
		while (!slot(sq, sq->oldest_read)->reading)
			sq->oldest_read++;
	return ZW_NO_ERROR;
}

static void complete_oldest(struct zw_qp *qp, u8 status)
{
	struct zw_request *req = slot(&qp->sq, qp->sq.retired);
	struct zw_completion done = {
		.id = req->id,
		.op = req->op,
		.status = status,
		.length = status ? 0 : req->length,
		.error = status ? qp->error : ZW_NO_ERROR,
	};

	/* Before the program hears of it, and deregisters or posts again. */
	zw_spans_release(req->spans, req->span_count);
	zw_host_send_retire(qp, ++qp->sq.retired);
	if (status || (req->flags & ZW_WORK_SIGNALED))
		zw_host_complete(qp, &done);
}

static bool is_done(const struct zw_qp *qp, const struct zw_request *req)
{
	return !req->status && !req->reading && req->awaits <= qp->tx.confirmed;
}

void zw_sq_retire(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;

	while (sq->retired != sq->sent && is_done(qp, slot(sq, sq->retired)))
		complete_oldest(qp, ZW_SUCCESS);
	/* A faulty request ends the stream when its turn comes. */
	if (sq->retired != sq->fetched && slot(sq, sq->retired)->status)
		zw_qp_fail(qp, ZW_ERR_LOCAL);
}

static bool produced(const struct zw_request *req,
		     const struct zw_header *header)
{
	if (header->opcode == ZW_WRITE)
		return req->op == ZW_OP_WRITE &&
		       req->remote_key == header->stag &&
		       header->offset - req->remote_addr < req->length;
	if (header->opcode == ZW_READ_REQUEST)
		return req->op == ZW_OP_READ && req->msn == header->msn;
	return zw_is_send(header->opcode) && req->op == ZW_OP_SEND &&
	       req->msn == header->msn;
}

/* With no header to go by, the oldest request that is not done is blamed. */
void zw_sq_blame(struct zw_qp *qp, u32 error, const struct zw_header *header)
{
	u32 index, end = end_of_started(qp);
	struct zw_sq *sq = &qp->sq;

	for (index = sq->retired; index != end; index++) {
		struct zw_request *req = slot(sq, index);
		bool done = index != sq->sent && is_done(qp, req);

		/* A confirmed frame was placed, whatever it looked like. */
		if (done && (!header || (qp->ext.on && req->awaits)))
			continue;
		if (!header || produced(req, header)) {
			req->status = zw_error_status(error);
			return;
		}
	}
}

bool zw_sq_revoke(struct zw_qp *qp, const struct zw_region *region)
{
	struct zw_sq *sq = &qp->sq;
	u32 index;

	for (index = sq->retired; index != sq->fetched; index++) {
		struct zw_request *req = slot(sq, index);

		if (!zw_spans_use(req->spans, req->span_count, region))
			continue;
		if (qp->state == ZW_RUNNING)
			req->status = ZW_LOCAL_PROTECTION_ERROR;
		return true;
	}
	return false;
}

void zw_sq_flush(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;
	u32 budget = sq->depth;

	zw_sq_retire(qp);
	while (sq->retired != sq->fetched) {
		u8 status = slot(sq, sq->retired)->status;

		complete_oldest(qp, status ? status : ZW_FLUSHED);
	}
	/* Whoever posts more meanwhile will ask again. */
	while (budget-- && fetch(qp)) {
		slot(sq, sq->retired)->span_count = 0;
		complete_oldest(qp, ZW_FLUSHED);
	}
	sq->sent = sq->fetched;
}
