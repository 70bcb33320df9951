// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The answers to our Reads and atomics. Each is for the oldest one outstanding. */
#include "internal.h"

static struct zw_request *oldest_read(const struct zw_sq *sq)
{
	return zw_slot(sq, sq->oldest_read);
}

static void answered(struct zw_sq *sq)
{
	oldest_read(sq)->reading = false;
	sq->read_placed = 0;
	if (--sq->reads)
		while (!oldest_read(sq)->reading)
			sq->oldest_read++;
}

u32 zw_response_open(struct zw_qp *qp)
{
	const struct zw_header *header = &qp->rx.header;
	const struct zw_sq *sq = &qp->sq;
	const struct zw_request *req = oldest_read(sq);

	if (sq->rtr_read)
		return header->length ? ZW_ERR_SINK_BOUNDS : ZW_NO_ERROR;
	if (!sq->reads || req->op != ZW_OP_READ)
		return ZW_ERR_OPCODE;
	if (!header->length)
		return ZW_NO_ERROR;
	if (header->stag != ZW_SINK_STAG)
		return ZW_ERR_SINK_STAG;
	if (header->offset > req->length ||
	    header->length > req->length - header->offset ||
	    header->length > req->length - sq->read_placed ||
	    (qp->setup.in_order_only && header->offset != sq->read_placed))
		return ZW_ERR_SINK_BOUNDS;
	qp->rx.sink = (struct zw_cursor) { req->sges, header->offset };
	qp->rx.on_demand = zw_sges_are_on_demand(req->sges, req->num_sge);
	qp->rx.beyond = req->length - header->offset - header->length;
	return ZW_NO_ERROR;
}

void zw_response_lose_sink(struct zw_qp *qp)
{
	struct zw_request *req = oldest_read(&qp->sq);

	req->status = ZW_LOCAL_PROTECTION_ERROR;
	zw_sq_fail_by(qp, req);
}

/* Returns false if the response has to come by again, or has failed. */
static bool store_result(struct zw_qp *qp, const struct zw_request *req, u64 old)
{
	for (;;) {
		struct zw_cursor sink = { req->sges, 0 };
		enum zw_presence presence = zw_rx_page_in(qp, sink, sizeof(old), sizeof(old));

		if (presence == ZW_HOLE)
			zw_response_lose_sink(qp);
		if (presence != ZW_PRESENT)
			return false;
		if (zw_cursor_store(&sink, (const u8 *)&old, sizeof(old)) ||
		    !sink.sge->mr->on_demand)
			return true;
	}
}

u32 zw_response_placed(struct zw_qp *qp)
{
	struct zw_sq *sq = &qp->sq;
	struct zw_request *req = oldest_read(sq);

	sq->read_placed += qp->rx.header.length;
	if (!(qp->rx.header.control & ZW_DDP_LAST))
		return ZW_NO_ERROR;
	if (sq->rtr_read) {
		sq->rtr_read = false;
		return ZW_NO_ERROR;
	}
	if (sq->read_placed != req->length)
		return ZW_ERR_MALFORMED;
	if ((req->flags & ZW_WORK_INVALIDATE) &&
	    !(req->num_sge && zw_host_invalidate(qp, req->sges->key, false)))
		req->status = ZW_MW_BIND_ERROR;
	answered(sq);
	return ZW_NO_ERROR;
}

u32 zw_response_atomic(struct zw_qp *qp, const u8 *body)
{
	struct zw_sq *sq = &qp->sq;
	const struct zw_request *req = oldest_read(sq);

	if (sq->rtr_read || !sq->reads || !zw_op_is_atomic(req->op))
		return ZW_ERR_OPCODE;
	if (qp->rx.header.msn != sq->atomic_msn)
		return ZW_ERR_MSN;
	if (zw_get32(body) != req->msn)
		return ZW_ERR_MALFORMED;
	if (store_result(qp, req, zw_get64(body + 4))) {
		sq->atomic_msn++;
		answered(sq);
	}
	return ZW_NO_ERROR;
}
