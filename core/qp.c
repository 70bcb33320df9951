// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* A queue pair's life, from start to flush. */
#include "internal.h"

void zw_qp_init(struct zw_qp *qp, const void *domain,
		struct zw_request *requests, u32 depth, struct zw_span *spans,
		u32 max_spans)
{
	u32 i;

	memset(qp, 0, sizeof(*qp));
	qp->domain = domain;
	qp->sq.requests = requests;
	qp->sq.depth = depth;
	for (i = 0; i < depth; i++)
		requests[i].spans = spans + (size_t)i * max_spans;
}

void zw_qp_reset(struct zw_qp *qp)
{
	const void *domain = qp->domain;
	struct zw_sq sq = {
		.requests = qp->sq.requests,
		.depth = qp->sq.depth,
		.retired = qp->sq.retired,
		.sent = qp->sq.retired,
		.fetched = qp->sq.retired,
	};

	memset(qp, 0, sizeof(*qp));
	qp->domain = domain;
	qp->sq = sq;
}

void zw_qp_start(struct zw_qp *qp, const struct zw_terms *terms)
{
	qp->terms = *terms;
	qp->state = ZW_RUNNING;
	qp->sq.send_msn = 1;
	qp->sq.read_msn = 1;
	qp->rq.msn = 1;
	qp->responder.msn = 1;
	qp->ext.send_limit = 1;
	qp->ext.told_limit = 1;
	if (terms->error)
		zw_qp_fail(qp, terms->error);
}

void zw_qp_close(struct zw_qp *qp)
{
	if (qp->state >= ZW_CLOSING)
		return;
	qp->state = ZW_CLOSING;
	qp->rq.starved = false;
	/* Tells the peer which of its requests were served before the end. */
	qp->ext.report_owed = qp->ext.on;
}

static void terminate(struct zw_qp *qp, u32 error, const u8 *header,
		      const u8 *read_request)
{
	if (qp->state != ZW_RUNNING)
		return;
	qp->error = error;
	qp->tx.terminate_size = zw_terminate_encode(qp->tx.terminate, error,
						    header, read_request);
	zw_host_count(qp, ZW_TERMINATES_SENT, 1);
	zw_qp_close(qp);
}

void zw_qp_fail(struct zw_qp *qp, u32 error)
{
	terminate(qp, error, NULL, NULL);
}

void zw_qp_fail_frame(struct zw_qp *qp, u32 error, const u8 *read_request)
{
	/* RFC 5040 has a local error quote nothing. */
	terminate(qp, error, error == ZW_ERR_LOCAL ? NULL : qp->rx.raw,
		  read_request);
}

void zw_qp_confirm(struct zw_qp *qp, u64 frame)
{
	qp->tx.confirmed = frame;
	zw_responder_release(qp, frame);
}

bool zw_qp_revoke(struct zw_qp *qp, const struct zw_region *region)
{
	bool requested = zw_sq_revoke(qp, region);
	bool receiving = zw_rq_revoke(qp, region);

	if (requested || receiving)
		zw_qp_fail(qp, ZW_ERR_LOCAL);
	else if (qp->rx.target.region == region)
		zw_qp_fail_frame(qp, ZW_ERR_SINK_STAG, NULL);
	else if (zw_responder_uses(qp, region))
		zw_qp_fail(qp, ZW_ERR_SOURCE_STAG);
	else
		return false;
	return true;
}

void zw_qp_flush(struct zw_qp *qp)
{
	qp->state = ZW_CLOSED;
	qp->rq.starved = false;
	zw_span_release(&qp->rx.target);
	zw_responder_flush(qp);
	zw_sq_flush(qp);
	zw_rq_flush(qp);
}
