// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A queue pair's life, from start to flush. */
#include "internal.h"

void zw_qp_init(struct zw_qp *qp, const void *pd,
		struct zw_request *requests, u32 depth, struct zw_bound_sge *sges,
		u32 max_sge)
{
	u32 i;

	memset(qp, 0, sizeof(*qp));
	qp->pd = pd;
	qp->sq.requests = requests;
	qp->sq.depth = depth;
	for (i = 0; i < depth; i++)
		requests[i].sges = sges + (size_t)i * max_sge;
}

void zw_qp_reset(struct zw_qp *qp)
{
	qp->sq = (struct zw_sq) {
		.requests = qp->sq.requests,
		.depth = qp->sq.depth,
		.retired = qp->sq.retired,
		.sent = qp->sq.retired,
		.fetched = qp->sq.fetched,
	};
	qp->rq.skipping = false;
	memset(&qp->negotiated, 0, sizeof(qp->negotiated));
	memset(&qp->tx, 0, sizeof(qp->tx));
	memset(&qp->rx, 0, sizeof(qp->rx));
	memset(&qp->ext, 0, sizeof(qp->ext));
	qp->wait.begun = false;
	memset(&qp->responder, 0, sizeof(qp->responder));
	qp->error = ZW_NO_ERROR;
	qp->peer_terminated = false;
	qp->lost = false;
	qp->state = ZW_IDLE;
}

/* A receive that was being filled is kept for the next Send. */
bool zw_qp_restart(struct zw_qp *qp)
{
	bool stranded;

	if (!zw_qp_may_restart(qp) || !zw_sq_abandon(qp))
		return false;
	stranded = qp->sq.stranded;
	zw_sge_release(&qp->rx.target);
	zw_responder_flush(qp);
	zw_faults_end(qp);
	zw_qp_reset(qp);
	qp->sq.stranded = stranded;
	return true;
}

void zw_qp_start(struct zw_qp *qp, const struct zw_negotiated *negotiated)
{
	qp->negotiated = *negotiated;
	qp->state = ZW_RUNNING;
	if (qp->setup.transport == ZW_IWARP)
		qp->attr.qp_state = ZW_QPS_RTS;
	qp->sq.send_msn = 1;
	qp->sq.read_msn = 1;
	qp->sq.atomic_msn = 1;
	qp->rq.msn = 1;
	qp->responder.msn = 1;
	qp->responder.atomic_msn = 1;
	qp->ext.on = negotiated->looped;
	qp->tx.opened = negotiated->looped;
	if (qp->sq.stranded)
		zw_sq_give_up(qp, ZW_NO_ANSWER);
	if (negotiated->error)
		zw_qp_fail(qp, negotiated->error);
}

void zw_qp_close(struct zw_qp *qp)
{
	qp->lost = false;
	if (qp->state >= ZW_CLOSING)
		return;
	qp->state = ZW_CLOSING;
	qp->rq.rnr = false;
	qp->rx.faulting = false;
	/* Tells the peer which of its requests were served before the end. */
	qp->ext.ack_owed = qp->ext.on;
}

void zw_qp_lose(struct zw_qp *qp)
{
	bool blameless = zw_rx_is_open(qp);

	if (qp->state != ZW_RUNNING)
		return;
	zw_qp_close(qp);
	qp->lost = blameless;
}

/* Takes nothing more from the peer, and has a Terminate ready for it. */
static void halt(struct zw_qp *qp, u32 error, const u8 *header,
		 const u8 *read_request)
{
	if (!zw_rx_is_open(qp))
		return;
	qp->rx.halted = true;
	qp->error = error;
	qp->tx.terminate_size = zw_terminate_encode(qp->tx.terminate, error,
						    header, read_request);
	zw_host_count(qp, ZW_TERMINATES_SENT, 1);
}

void zw_qp_fail(struct zw_qp *qp, u32 error)
{
	halt(qp, error, NULL, NULL);
	zw_qp_close(qp);
}

void zw_qp_blame_self(struct zw_qp *qp, u32 error, const struct zw_header *header)
{
	if (!qp->negotiated.looped || !zw_rx_is_open(qp))
		return;
	if (!zw_ext_is_discarding(qp))
		zw_qp_confirm(qp, qp->rx.position);
	zw_sq_blame(qp, error, header);
}

void zw_qp_fail_frame(struct zw_qp *qp, u32 error, const u8 *read_request)
{
	/* RFC 5040 has a local error quote nothing. */
	bool quote = error != ZW_ERR_LOCAL;

	zw_qp_blame_self(qp, error, quote ? &qp->rx.header : NULL);
	halt(qp, error, quote ? qp->rx.raw : NULL, read_request);
	/* On InfiniBand, the Reads before a faulty request still succeed. */
	if (qp->setup.transport != ZW_RC || zw_responder_is_idle(qp))
		zw_qp_close(qp);
}

void zw_qp_confirm(struct zw_qp *qp, u64 position)
{
	if (position <= qp->tx.confirmed)
		return;
	qp->tx.confirmed = position;
	zw_responder_release(qp, position);
}

bool zw_qp_revoke(struct zw_qp *qp, const struct zw_mr *mr)
{
	bool requested = zw_sq_revoke(qp, mr);
	bool receiving = zw_rq_revoke(qp, mr);

	if (receiving)
		zw_qp_fail(qp, ZW_ERR_LOCAL);
	else if (zw_mr_within(qp->rx.target.mr, mr))
		zw_qp_fail_frame(qp, ZW_ERR_SINK_STAG, NULL);
	else if (zw_responder_uses(qp, mr))
		zw_responder_fail(qp, ZW_ERR_SOURCE_STAG);
	else if (requested)
		zw_sq_fail_locally(qp);
	else
		return false;
	zw_qp_close(qp);
	return true;
}

void zw_qp_flush(struct zw_qp *qp)
{
	qp->state = ZW_CLOSED;
	qp->rq.rnr = false;
	qp->rx.faulting = false;
	zw_faults_end(qp);
	zw_sge_release(&qp->rx.target);
	zw_responder_flush(qp);
	zw_sq_flush(qp);
	zw_rq_flush(qp);
}
