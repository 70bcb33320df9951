// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The first frame of a stream. A responder stays silent until it has had one,
 * so an initiator opens with the agreed ready-to-receive message, or with the
 * hello that turns the extensions on.
 */
#include "internal.h"

static bool put_rtr(struct zw_qp *qp)
{
	struct zw_read_request read = {
		.sink_stag = ZW_SINK_STAG,
		.source_stag = ZW_SINK_STAG,
	};
	struct zw_message message;

	zw_message_control(&message, ZW_SEND, ZW_QUEUE_SEND, 1, NULL, 0);
	if (qp->negotiated.rtr == ZW_RTR_WRITE) {
		zw_message_empty_write(&message);
	} else if (qp->negotiated.rtr == ZW_RTR_READ) {
		zw_read_request_encode(&read, message.body);
		zw_message_control(&message, ZW_READ_REQUEST, ZW_QUEUE_READ, 1,
				   message.body, ZW_READ_REQUEST_SIZE);
	}
	if (!zw_frame_put(qp, &message))
		return false;

	if (qp->negotiated.rtr == ZW_RTR_SEND)
		qp->sq.send_msn++;
	if (qp->negotiated.rtr == ZW_RTR_READ) {
		qp->sq.read_msn++;
		qp->sq.rtr_read = true;
	}
	return true;
}

/* Returns false if there was no room. A responder has nothing to put. */
bool zw_rtr_put(struct zw_qp *qp)
{
	if (!qp->negotiated.initiator)
		return true;
	if (qp->negotiated.extension)
		qp->tx.opened = zw_ext_put_hello(qp);
	else
		qp->tx.opened = !qp->negotiated.rtr || put_rtr(qp);
	return qp->tx.opened;
}

bool zw_rtr_received(struct zw_qp *qp)
{
	const struct zw_header *header = &qp->rx.header;

	if (qp->negotiated.initiator)
		return false;
	qp->tx.opened = true;
	/* The offer was an accident, or the initiator has dropped it. */
	if (header->opcode != ZW_EXTENSION)
		qp->negotiated.extension = 0;

	/* The other two kinds are ordinary empty messages. */
	if (qp->negotiated.rtr != ZW_RTR_SEND || header->opcode != ZW_SEND ||
	    header->length || header->msn != qp->rq.msn ||
	    !(header->control & ZW_DDP_LAST))
		return false;
	qp->rq.msn++;
	return true;
}
