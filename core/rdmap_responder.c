// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Answers the peer's Reads and atomics, in order. */
#include "internal.h"

/* The place for one more response, if the peer may ask for it. */
static struct zw_response *vacancy(struct zw_qp *qp)
{
	struct zw_responder *responder = &qp->responder;

	if (responder->queue_tail - responder->queue_head >= qp->negotiated.ird)
		return NULL;
	return &responder->queue[responder->queue_tail % ZW_MAX_READS];
}

static u32 enqueue(struct zw_responder *responder)
{
	responder->queue_tail++;
	responder->msn++;
	return ZW_NO_ERROR;
}

u32 zw_responder_read(struct zw_qp *qp, const u8 *body)
{
	struct zw_response *response = vacancy(qp);
	struct zw_read_request read;
	u32 error;

	if (!response)
		return ZW_ERR_NO_BUFFER;
	zw_read_request_decode(&read, body);
	if (read.length > ZW_MAX_MESSAGE)
		return ZW_ERR_SOURCE_BOUNDS;
	*response = (struct zw_response) {
		.source = { read.source_offset, read.length, read.source_stag },
		.sink_offset = read.sink_offset,
		.sink_stag = read.sink_stag,
	};
	error = zw_source_error(zw_sge_bind(qp, &response->source,
					    ZW_REMOTE_READ));
	return error ? error : enqueue(&qp->responder);
}

u32 zw_responder_atomic(struct zw_qp *qp, const u8 *body)
{
	struct zw_response *response = vacancy(qp);
	struct zw_atomic atomic;
	struct zw_bound_sge target;
	u32 error;

	if (!response)
		return ZW_ERR_NO_BUFFER;
	zw_atomic_decode(&atomic, body);
	if (atomic.code != ZW_FETCH_ADD && atomic.code != ZW_COMPARE_SWAP)
		return ZW_ERR_OPCODE;
	if (atomic.offset % sizeof(u64))
		return ZW_ERR_MISALIGNED;
	target = (struct zw_bound_sge) { atomic.offset, sizeof(u64), atomic.stag };
	error = zw_source_error(zw_sge_bind(qp, &target, ZW_REMOTE_ATOMIC));
	if (error)
		return error;

	*response = (struct zw_response) { .sink_stag = atomic.id, .atomic = true };
	if (!zw_host_atomic(target.mr, &atomic, &response->sink_offset))
		error = ZW_ERR_SOURCE_STAG;
	zw_sge_release(&target);
	return error ? error : enqueue(&qp->responder);
}

static struct zw_response *oldest(struct zw_responder *responder)
{
	return &responder->queue[responder->queue_head % ZW_MAX_READS];
}

bool zw_responder_next(struct zw_qp *qp, struct zw_message *message)
{
	struct zw_responder *responder = &qp->responder;
	const struct zw_response *response = oldest(responder);

	if (zw_responder_is_idle(qp))
		return false;
	if (response->atomic) {
		zw_put32(message->body, response->sink_stag);
		zw_put64(message->body + 4, response->sink_offset);
		zw_message_control(message, ZW_ATOMIC_RESPONSE, ZW_QUEUE_ATOMIC,
				   responder->atomic_msn++, message->body,
				   ZW_ATOMIC_RESPONSE_SIZE);
		return true;
	}
	message->header = (struct zw_header) {
		.control = ZW_DDP_TAGGED,
		.opcode = ZW_READ_RESPONSE,
		.stag = response->sink_stag,
		.offset = response->sink_offset,
	};
	message->sges = &response->source;
	message->length = response->source.length;
	message->sent = 0;
	/* With CRC, zero-copy needs repeats, which only requests have. */
	message->zc = !qp->negotiated.crc && !qp->setup.in_order_only &&
		responder->zc_tail - responder->zc_head < ZW_MAX_READS &&
		zw_frame_can_zc(qp, message->length);
	message->ack_req = message->zc;
	return true;
}

bool zw_responder_may_go_on(struct zw_qp *qp)
{
	if (!zw_sges_have_ended(&oldest(&qp->responder)->source, 1))
		return true;
	zw_qp_fail(qp, ZW_ERR_SOURCE_STAG);
	return false;
}

void zw_responder_sent(struct zw_qp *qp, const struct zw_message *message)
{
	struct zw_responder *responder = &qp->responder;
	struct zw_bound_sge *source = &oldest(responder)->source;

	if (message->zc) {
		responder->zc[responder->zc_tail++ % ZW_MAX_READS] =
			(struct zw_zc_response) { source->mr, qp->tx.position };
		source->mr = NULL;
	}
	zw_sge_release(source);
	responder->queue_head++;
}

void zw_responder_release(struct zw_qp *qp, u64 position)
{
	struct zw_responder *responder = &qp->responder;

	for (; responder->zc_head != responder->zc_tail;
	     responder->zc_head++) {
		struct zw_zc_response *zc =
			&responder->zc[responder->zc_head % ZW_MAX_READS];

		if (zc->end > position)
			break;
		zw_host_mr_put(zc->mr);
	}
}

bool zw_responder_uses(const struct zw_qp *qp, const struct zw_mr *mr)
{
	const struct zw_responder *responder = &qp->responder;
	u32 i;

	for (i = responder->queue_head; i != responder->queue_tail; i++)
		if (zw_mr_within(responder->queue[i % ZW_MAX_READS].source.mr,
				 mr))
			return true;
	for (i = responder->zc_head; i != responder->zc_tail; i++)
		if (zw_mr_within(responder->zc[i % ZW_MAX_READS].mr,
				 mr))
			return true;
	return false;
}

void zw_responder_flush(struct zw_qp *qp)
{
	struct zw_responder *responder = &qp->responder;

	for (; responder->queue_head != responder->queue_tail;
	     responder->queue_head++)
		zw_sge_release(&oldest(responder)->source);
	zw_responder_release(qp, qp->tx.position);
}
