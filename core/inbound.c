// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Checks each arriving frame's headers, and hands it to the part it is for. */
#include "internal.h"

bool zw_inbound_is_control(const struct zw_header *header)
{
	return !(header->control & ZW_DDP_TAGGED) &&
	       !zw_is_send(header->opcode);
}

static bool queue_exists(const struct zw_qp *qp, u32 queue)
{
	return queue <= ZW_QUEUE_TERMINATE ||
	       (queue == ZW_QUEUE_EXTENSION && qp->terms.extension);
}

static bool opcode_fits(const struct zw_header *header)
{
	if (header->control & ZW_DDP_TAGGED)
		return header->opcode == ZW_WRITE ||
		       header->opcode == ZW_READ_RESPONSE;
	switch (header->queue) {
	case ZW_QUEUE_SEND:
		return zw_is_send(header->opcode);
	case ZW_QUEUE_READ:
		return header->opcode == ZW_READ_REQUEST;
	case ZW_QUEUE_TERMINATE:
		return header->opcode == ZW_TERMINATE;
	default:
		return header->opcode == ZW_EXTENSION;
	}
}

/* DDP's checks come before RDMAP's. */
static u32 check_form(const struct zw_qp *qp, const struct zw_header *header)
{
	bool tagged = header->control & ZW_DDP_TAGGED;

	if ((header->control & ZW_DDP_VERSION_MASK) != ZW_DDP_VERSION)
		return tagged ? ZW_ERR_TAGGED_VERSION : ZW_ERR_UNTAGGED_VERSION;
	if (!tagged && !queue_exists(qp, header->queue))
		return ZW_ERR_QUEUE;
	if (header->rdmap_version != ZW_RDMAP_VERSION)
		return ZW_ERR_RDMAP_VERSION;
	return opcode_fits(header) ? ZW_NO_ERROR : ZW_ERR_OPCODE;
}

static u32 open_write(struct zw_qp *qp)
{
	struct zw_rx *rx = &qp->rx;

	rx->target.addr = rx->header.offset;
	rx->target.length = rx->header.length;
	rx->target.key = rx->header.stag;
	rx->sink = (struct zw_cursor) { &rx->target, 0 };
	return zw_sink_error(zw_span_bind(qp, &rx->target, ZW_REMOTE_WRITE));
}

static u32 open_frame(struct zw_qp *qp)
{
	struct zw_rx *rx = &qp->rx;
	u32 error = check_form(qp, &rx->header);

	if (error)
		return error;
	rx->dropped = (!qp->tx.opened && zw_opening_received(qp)) ||
		      (qp->ext.discarding && zw_ext_discards(qp));
	if (rx->dropped)
		return ZW_NO_ERROR;
	if (rx->header.opcode == ZW_WRITE)
		return open_write(qp);
	if (rx->header.opcode == ZW_READ_RESPONSE)
		return zw_sq_open_response(qp);
	if (zw_is_send(rx->header.opcode))
		return zw_rq_open_send(qp);
	return ZW_NO_ERROR;
}

void zw_inbound_open(struct zw_qp *qp)
{
	u32 error = open_frame(qp);

	if (error)
		zw_qp_fail_frame(qp, error, NULL);
}

void zw_inbound_placed(struct zw_qp *qp)
{
	u32 error = ZW_NO_ERROR;

	if (qp->rx.header.opcode == ZW_WRITE)
		zw_span_release(&qp->rx.target);
	else if (qp->rx.header.opcode == ZW_READ_RESPONSE)
		error = zw_sq_response_placed(qp);
	else
		error = zw_rq_send_placed(qp);
	if (error)
		zw_qp_fail_frame(qp, error, NULL);
}

static void read_requested(struct zw_qp *qp, const u8 *body, u32 len)
{
	const struct zw_header *header = &qp->rx.header;
	u32 error;

	if (header->msn != qp->responder.msn)
		error = ZW_ERR_MSN;
	else if (header->offset)
		error = ZW_ERR_MESSAGE_OFFSET;
	else if (len > ZW_READ_REQUEST_SIZE)
		error = ZW_ERR_TOO_LONG;
	else if (len < ZW_READ_REQUEST_SIZE || !(header->control & ZW_DDP_LAST))
		error = ZW_ERR_MALFORMED;
	else
		error = zw_responder_add(qp, body);
	if (error)
		zw_qp_fail_frame(qp, error,
				 zw_error_is_access(error) ? body : NULL);
}

static void terminated(struct zw_qp *qp, const u8 *body, u32 len)
{
	struct zw_header header;
	bool has_header;

	qp->error = zw_terminate_decode(body, len, &header, &has_header);
	qp->peer_terminated = true;
	zw_host_count(qp, ZW_TERMINATES_RECEIVED, 1);
	zw_qp_close(qp);
	zw_sq_blame(qp, qp->error, has_header ? &header : NULL);
}

void zw_inbound_control(struct zw_qp *qp, const u8 *body, u32 len)
{
	u32 error;

	switch (qp->rx.header.opcode) {
	case ZW_READ_REQUEST:
		read_requested(qp, body, len);
		break;
	case ZW_TERMINATE:
		terminated(qp, body, len);
		break;
	default:
		error = zw_ext_received(qp, body, len);
		if (error)
			zw_qp_fail_frame(qp, error, NULL);
	}
}
