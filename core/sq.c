// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The send queue: requests leave, and complete, in the order they were posted.
 *
 * A request holds its regions from fetch to completion. It is done once its response
 * has come or its last frame has been confirmed, and until then can be sent again.
 */
#include "internal.h"

static bool fetch(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;
	struct zw_request *req = zw_slot(sq, sq->fetched);

	if (sq->fetched - sq->retired == sq->depth ||
	    !zw_host_send_fetch(qp, sq->fetched, req))
		return false;
	sq->fetched++;
	req->end = 0;
	req->reading = false;
	req->zc = false;
	req->performed = false;
	req->stripped = false;
	return true;
}

static bool must_wait(const struct zw_qp *qp, const struct zw_request *req)
{
	u32 reads = qp->sq.reads + qp->sq.rtr_read;

	if (req->status)
		return true;
	return reads && ((req->flags & ZW_WORK_FENCE) ||
			 (zw_op_reads(req->op) && reads >= qp->negotiated.ord));
}

/* Once only, though the requests around it may be sent again. */
static void do_local(struct zw_qp *qp, struct zw_request *req)
{
	if (req->performed ||
	    (req->op == ZW_OP_BIND ? zw_host_bind(qp, req) :
	     zw_host_invalidate(qp, req->remote_key, false))) {
		req->performed = true;
		qp->sq.sent++;
	} else {
		req->status = ZW_MW_BIND_ERROR;
	}
}

struct zw_request *zw_sq_head(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;

	while (!qp->ext.waiting && !zw_ext_holds_back(qp)) {
		struct zw_request *req = zw_slot(sq, sq->sent);

		if (sq->sent == sq->fetched) {
			if (qp->setup.paused || !fetch(qp))
				break;
			zw_request_validate(qp, req);
		}
		if (req->stripped && !req->performed && !sq->stranded)
			req->status = ZW_LOCAL_PROTECTION_ERROR;
		if (must_wait(qp, req))
			break;
		if (!zw_op_is_local(req->op))
			return req;
		do_local(qp, req);
	}
	return NULL;
}

void zw_sq_skip(struct zw_qp *qp)
{
	qp->sq.sent++;
}

void zw_sq_give_up(struct zw_qp *qp, enum zw_status status)
{
	zw_slot(&qp->sq, qp->sq.sent)->status = status;
}

void zw_sq_unsent(struct zw_qp *qp)
{
	if (!zw_sq_is_drained(qp))
		zw_slot(&qp->sq, qp->sq.retired)->status = ZW_LOCAL_PROTECTION_ERROR;
}

bool zw_sq_next(struct zw_qp *qp, struct zw_message *message)
{
	struct zw_request *req = zw_sq_head(qp);

	if (!req)
		return false;
	/* A request may be fetched before the peer is known. */
	if (!zw_request_is_agreed(qp, req)) {
		req->status = ZW_LOCAL_OPERATION_ERROR;
		return false;
	}
	zw_request_describe(qp, req, message);
	if (qp->ext.offers_lone && message->ack_req && !message->zc &&
	    qp->sq.retired == qp->sq.sent)
		message->header.control |= ZW_DDP_LONE;
	return true;
}

bool zw_sq_may_go_on(struct zw_qp *qp)
{
	struct zw_request *req = zw_slot(&qp->sq, qp->sq.sent);

	if (!zw_sges_have_ended(req->sges, req->num_sge))
		return true;
	req->status = ZW_LOCAL_PROTECTION_ERROR;
	zw_sq_fail_locally(qp);
	return false;
}

/* It fails after earlier requests, which may need our Read Responses to pass meanwhile. */
void zw_sq_break_off(struct zw_qp *qp)
{
	struct zw_request *req = zw_slot(&qp->sq, qp->sq.sent);

	req->status = ZW_LOCAL_PROTECTION_ERROR;
	/* It still counts as started, since an RNR NAK may name it. */
	req->performed = true;
	qp->tx.source = ZW_FROM_NONE;
}

void zw_sq_sent(struct zw_qp *qp, const struct zw_message *message)
{
	struct zw_sq *sq = &qp->sq;
	struct zw_request *req = zw_slot(sq, sq->sent);

	if (message->header.opcode == ZW_WRITE &&
	    (req->flags & ZW_WORK_IMMEDIATE)) {
		req->performed = true;
		return;
	}
	req->end = qp->tx.position;
	if (message->header.control & ZW_DDP_LONE)
		qp->ext.lone_end = req->end;
	if (zw_needs_receive(req))
		sq->send_msn++;
	if (zw_op_reads(req->op)) {
		req->reading = true;
		sq->read_msn++;
		if (!sq->reads++)
			sq->oldest_read = sq->sent;
	} else if (req->flags & ZW_WORK_SIGNALED) {
		qp->tx.awaited = req->end;
		qp->tx.prompt_due = 0;
	}
	sq->sent++;
}

/* Those that have left, and one that has begun to. */
static u32 end_of_started(const struct zw_qp *qp)
{
	const struct zw_sq *sq = &qp->sq;

	return sq->sent + (qp->tx.source == ZW_FROM_SQ ||
			   (sq->sent != sq->fetched &&
			    zw_slot(sq, sq->sent)->performed));
}

/* The requests from number @first on have not left after all. */
static void go_back(struct zw_qp *qp, u32 first)
{
	u32 index, end = end_of_started(qp);
	struct zw_sq *sq = &qp->sq;

	for (index = first; index != end; index++) {
		struct zw_request *req = zw_slot(sq, index);

		if (req->op == ZW_OP_WRITE)
			req->performed = false;
		if (index != sq->sent && zw_needs_receive(req))
			sq->send_msn--;
		if (req->reading) {
			req->reading = false;
			sq->read_msn--;
			sq->reads--;
		}
		req->end = 0;
	}
	if (qp->tx.source == ZW_FROM_SQ)
		qp->tx.source = ZW_FROM_NONE;
	if (!sq->reads)
		sq->read_placed = 0;
	sq->sent = first;
	sq->resume_at = 0;
}

bool zw_sq_rewind(struct zw_qp *qp, u32 msn)
{
	u32 index, end = end_of_started(qp);

	for (index = qp->sq.retired; index != end; index++) {
		struct zw_request *req = zw_slot(&qp->sq, index);
		bool written = req->performed;

		if (!zw_needs_receive(req) || req->msn != msn)
			continue;
		go_back(qp, index);
		/* If its immediate got the RNR NAK, the Write has been placed. */
		req->performed = written;
		return true;
	}
	return false;
}

bool zw_sq_rewind_to_frame(struct zw_qp *qp, u64 position, u32 offset)
{
	u32 index, end = end_of_started(qp);

	for (index = qp->sq.retired; index != end; index++) {
		struct zw_request *req = zw_slot(&qp->sq, index);

		if (index != qp->sq.sent && req->end <= position)
			continue;
		if ((req->op != ZW_OP_WRITE && req->op != ZW_OP_SEND) || offset >= req->length)
			return false;
		go_back(qp, index);
		qp->sq.resume_at = offset;
		return true;
	}
	return false;
}

static void complete_oldest(struct zw_qp *qp, u8 status)
{
	struct zw_request *req = zw_slot(&qp->sq, qp->sq.retired);
	struct zw_completion done = {
		.id = req->id,
		.op = req->flags & ZW_WORK_ATOMIC ? ZW_OP_ATOMIC_WRITE : req->op,
		.status = status,
		.length = status ? 0 : req->length,
		.error = status ? qp->error : ZW_NO_ERROR,
	};

	/* Before the program hears of it, and deregisters or posts again. */
	zw_sges_release(req->sges, req->num_sge);
	zw_host_send_retire(qp, ++qp->sq.retired);
	if (status || (req->flags & ZW_WORK_SIGNALED))
		zw_host_complete(qp, &done);
}

static bool is_done(const struct zw_qp *qp, const struct zw_request *req)
{
	if (req->status)
		return false;
	return zw_op_reads(req->op) ? !req->reading : req->end <= qp->tx.confirmed;
}

void zw_sq_fail_locally(struct zw_qp *qp)
{
	if (qp->setup.transport == ZW_IWARP)
		zw_qp_fail(qp, ZW_ERR_LOCAL);
	else	/* On InfiniBand, that is no concern of the peer's. */
		zw_qp_close(qp);
}

void zw_sq_fail_by(struct zw_qp *qp, const struct zw_request *req)
{
	if (req->status == ZW_LOCAL_OPERATION_ERROR && !zw_request_is_agreed(qp, req))
		zw_qp_fail(qp, ZW_ERR_NOT_AGREED);
	else
		zw_sq_fail_locally(qp);
}

void zw_sq_retire_until(struct zw_qp *qp, u64 position)
{
	struct zw_sq *sq = &qp->sq;

	while (sq->retired != sq->sent) {
		const struct zw_request *req = zw_slot(sq, sq->retired);

		if (req->end > position || !is_done(qp, req))
			break;
		complete_oldest(qp, ZW_SUCCESS);
	}
}

u8 zw_sq_failure(const struct zw_qp *qp)
{
	return zw_sq_is_drained(qp) ? ZW_SUCCESS : zw_slot(&qp->sq, qp->sq.retired)->status;
}

void zw_sq_retire(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;

	zw_sq_retire_until(qp, ~0ULL);
	if (zw_sq_failure(qp))
		zw_sq_fail_by(qp, zw_slot(sq, sq->retired));
}

bool zw_sq_abandon(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;
	u32 index, end;

	zw_sq_retire(qp);
	if (!qp->lost)
		return false;
	end = end_of_started(qp);
	if (qp->setup.transport == ZW_UC) {
		while (sq->retired != end && !zw_sq_failure(qp))
			complete_oldest(qp, ZW_SUCCESS);
		sq->sent = sq->retired;
	}
	for (index = sq->retired; index != end; index++)
		if (zw_slot(sq, index)->status)
			return false;
	sq->stranded = sq->retired != end;
	return true;
}

/* With no header to go by, the oldest request that is not done is blamed. */
void zw_sq_blame(struct zw_qp *qp, u32 error, const struct zw_header *header)
{
	u32 index, end = end_of_started(qp);
	struct zw_sq *sq = &qp->sq;

	for (index = sq->retired; index != end; index++) {
		struct zw_request *req = zw_slot(sq, index);
		bool done = index != sq->sent && is_done(qp, req);

		/* A confirmed frame was placed, whatever it looked like. */
		if (done && (!header || qp->ext.on))
			continue;
		if (!header || zw_request_produced(req, header)) {
			req->status = zw_error_status(error);
			return;
		}
	}
}

/* Whether the request needs its SGEs only if it has to be sent again. */
static bool has_left(const struct zw_qp *qp, u32 index)
{
	const struct zw_request *req = zw_slot(&qp->sq, index);

	return zw_before(index, qp->sq.sent) && !req->reading &&
	       (!req->zc || req->end <= qp->tx.confirmed);
}

bool zw_sq_revoke(struct zw_qp *qp, const struct zw_mr *mr)
{
	struct zw_sq *sq = &qp->sq;
	u32 index;

	for (index = sq->retired; index != sq->fetched; index++) {
		struct zw_request *req = zw_slot(sq, index);

		if (!zw_sges_use(req->sges, req->num_sge, mr))
			continue;
		if (!has_left(qp, index)) {
			if (qp->state < ZW_CLOSING)
				req->status = ZW_LOCAL_PROTECTION_ERROR;
			return true;
		}
		zw_sges_release(req->sges, req->num_sge);
		req->stripped = true;
	}
	return false;
}

void zw_sq_flush(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;
	u32 budget = sq->depth;

	zw_sq_retire(qp);
	while (sq->retired != sq->fetched) {
		u8 status = zw_slot(sq, sq->retired)->status;

		complete_oldest(qp, status ? status : ZW_FLUSHED);
	}
	/* Whoever posts more meanwhile will ask again. */
	while (budget-- && fetch(qp)) {
		zw_slot(sq, sq->retired)->num_sge = 0;
		complete_oldest(qp, ZW_FLUSHED);
	}
	sq->sent = sq->fetched;
}
