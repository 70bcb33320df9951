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

/* Does nothing if the word is absent. */
static u32 perform(struct zw_qp *qp, const struct zw_bound_sge *word,
		   const struct zw_atomic *atomic, u64 *old)
{
	if (!zw_sge_is_aligned(word))
		return ZW_ERR_MISALIGNED;
	do {
		enum zw_presence presence = zw_rx_page_in(qp, (struct zw_cursor) { word, 0 },
							  word->length, word->length);

		if (presence == ZW_HOLE)
			return ZW_ERR_SOURCE_BOUNDS;
		if (presence == ZW_ABSENT || zw_host_atomic(word->mr, atomic, old))
			return ZW_NO_ERROR;
	} while (word->mr->on_demand && !zw_sges_have_ended(word, 1));
	return ZW_ERR_SOURCE_STAG;
}

u32 zw_responder_atomic(struct zw_qp *qp, const u8 *body)
{
	struct zw_response *response = vacancy(qp);
	struct zw_bound_sge *target = &qp->rx.target;
	struct zw_atomic atomic;
	u32 error;

	/*
	 * It is held while it waits for its page, so that deregistration ends the wait.
	 * With markers, the frame then comes back here without being opened again.
	 */
	zw_sge_release(target);
	if (!response)
		return ZW_ERR_NO_BUFFER;
	zw_atomic_decode(&atomic, body);
	if (atomic.code != ZW_FETCH_ADD && atomic.code != ZW_COMPARE_SWAP)
		return ZW_ERR_OPCODE;
	if (atomic.offset % sizeof(u64))
		return ZW_ERR_MISALIGNED;
	*target = (struct zw_bound_sge) { atomic.offset, sizeof(u64), atomic.stag };
	error = zw_source_error(zw_sge_bind(qp, target, ZW_REMOTE_ATOMIC));
	if (error)
		return error;

	*response = (struct zw_response) { .sink_stag = atomic.id, .atomic = true };
	error = perform(qp, target, &atomic, &response->sink_offset);
	if (qp->rx.faulting)
		return ZW_NO_ERROR;
	zw_sge_release(target);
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
	message->on_demand = zw_sges_are_on_demand(&response->source, 1);
	/* With CRC, zero-copy needs repeats, which only requests have. */
	message->zc = !qp->negotiated.crc && !qp->setup.in_order_only && !message->on_demand &&
		responder->zc_tail - responder->zc_head < ZW_MAX_READS &&
		zw_frame_can_zc(qp, message->length);
	message->ack_req = message->zc;
	return true;
}

void zw_responder_fail(struct zw_qp *qp, u32 error)
{
	zw_qp_blame_self(qp, error, NULL);
	zw_qp_fail(qp, error);
}

bool zw_responder_may_go_on(struct zw_qp *qp)
{
	if (!zw_sges_have_ended(&oldest(&qp->responder)->source, 1))
		return true;
	zw_responder_fail(qp, ZW_ERR_SOURCE_STAG);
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
