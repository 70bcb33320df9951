// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Answers the peer's Reads, in order. */
#include "internal.h"

u32 zw_responder_add(struct zw_qp *qp, const u8 *read_request)
{
	struct zw_responder *responder = &qp->responder;
	struct zw_response *response;
	struct zw_read_request read;
	u32 error;

	if (responder->queue_tail - responder->queue_head >= qp->terms.ird)
		return ZW_ERR_NO_BUFFER;
	zw_read_request_decode(&read, read_request);

	response = &responder->queue[responder->queue_tail % ZW_MAX_READS];
	response->source.addr = read.source_offset;
	response->source.length = read.length;
	response->source.key = read.source_stag;
	response->sink_offset = read.sink_offset;
	response->sink_stag = read.sink_stag;
	error = zw_source_error(zw_span_bind(qp, &response->source,
					     ZW_REMOTE_READ));
	if (error)
		return error;
	responder->queue_tail++;
	responder->msn++;
	return ZW_NO_ERROR;
}

static struct zw_response *oldest(struct zw_responder *responder)
{
	return &responder->queue[responder->queue_head % ZW_MAX_READS];
}

bool zw_responder_next(struct zw_qp *qp, struct zw_message *message)
{
	struct zw_responder *responder = &qp->responder;
	const struct zw_response *response = oldest(responder);

	if (responder->queue_head == responder->queue_tail)
		return false;
	message->header = (struct zw_header) {
		.control = ZW_DDP_TAGGED,
		.opcode = ZW_READ_RESPONSE,
		.stag = response->sink_stag,
		.offset = response->sink_offset,
	};
	message->spans = &response->source;
	message->length = response->source.length;
	message->sent = 0;
	/* The program may change the source at any time, which a CRC forbids. */
	message->lend = !qp->terms.crc &&
		responder->loan_tail - responder->loan_head < ZW_MAX_READS &&
		zw_frame_can_lend(qp, message->length);
	message->confirm = message->lend;
	return true;
}

void zw_responder_sent(struct zw_qp *qp, const struct zw_message *message)
{
	struct zw_responder *responder = &qp->responder;
	struct zw_span *source = &oldest(responder)->source;

	if (message->lend) {
		responder->loans[responder->loan_tail++ % ZW_MAX_READS] =
			(struct zw_loan) { source->region, qp->tx.frames };
		source->region = NULL;
	}
	zw_span_release(source);
	responder->queue_head++;
}

void zw_responder_release(struct zw_qp *qp, u64 frame)
{
	struct zw_responder *responder = &qp->responder;

	for (; responder->loan_head != responder->loan_tail;
	     responder->loan_head++) {
		struct zw_loan *loan =
			&responder->loans[responder->loan_head % ZW_MAX_READS];

		if (loan->frame > frame)
			break;
		zw_host_region_put(loan->region);
	}
}

bool zw_responder_uses(const struct zw_qp *qp, const struct zw_region *region)
{
	const struct zw_responder *responder = &qp->responder;
	u32 i;

	for (i = responder->queue_head; i != responder->queue_tail; i++)
		if (responder->queue[i % ZW_MAX_READS].source.region == region)
			return true;
	for (i = responder->loan_head; i != responder->loan_tail; i++)
		if (responder->loans[i % ZW_MAX_READS].region == region)
			return true;
	return false;
}

void zw_responder_flush(struct zw_qp *qp)
{
	struct zw_responder *responder = &qp->responder;

	for (; responder->queue_head != responder->queue_tail;
	     responder->queue_head++)
		zw_span_release(&oldest(responder)->source);
	zw_responder_release(qp, qp->tx.frames);
}
