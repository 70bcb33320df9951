// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The messages between two zwarp ends; Documentation/wire.md specifies them.
 *
 * An ack confirms frames as placed, which completes their requests and gives zero-copy
 * pages back. A Send that finds no receive gets an RNR NAK, and all requests are dropped
 * until it comes again; so it is with a frame that is to be repeated. Acks and Read
 * Responses still pass, and the receiver buffers nothing.
 */
#include "internal.h"

#define HELLO		1
#define HELLO_SIZE	4
#define ACK		2
#define ACK_SIZE	16
#define REPEAT_SIZE	24	/* an ack with ACK_REPEAT */
#define SRQ		3
#define SRQ_SIZE	8

#define ACK_RNR	0x01
#define ACK_READY	0x02
#define ACK_REPEAT	0x04
#define ACK_REPEATING 0x08

static bool put_message(struct zw_qp *qp, const u8 *body, u32 len)
{
	struct zw_message message;

	zw_message_control(&message, ZW_EXTENSION, ZW_QUEUE_EXTENSION, 0, body,
			   len);
	return zw_frame_put(qp, &message);
}

bool zw_ext_put_hello(struct zw_qp *qp)
{
	u8 body[HELLO_SIZE] = { HELLO, qp->negotiated.extension };

	qp->ext.on = put_message(qp, body, sizeof(body));
	return qp->ext.on;
}

bool zw_ext_put_srq(struct zw_qp *qp, u32 number)
{
	u8 body[SRQ_SIZE] = { SRQ };

	zw_put32(body + 4, number);
	return put_message(qp, body, sizeof(body));
}

static void owe_ack(struct zw_qp *qp, u8 flags)
{
	qp->ext.ack_flags |= flags;
	qp->ext.ack_owed = true;
}

void zw_ext_ready(struct zw_qp *qp)
{
	qp->rq.rnr = false;
	owe_ack(qp, ACK_READY);
}

bool zw_ext_put_ack(struct zw_qp *qp, bool riding)
{
	struct zw_extension *ext = &qp->ext;
	u8 body[REPEAT_SIZE] = { ACK };

	if (qp->rq.rnr && zw_host_recv_count(qp))
		zw_ext_ready(qp);
	if (!ext->ack_owed)
		return true;
	if (ext->withheld && !riding && zw_ext_may_withhold(qp))
		return true;

	body[1] = ext->ack_flags;
	body[2] = qp->setup.rnr_timer;
	zw_put32(body + 4, qp->rx.position);
	zw_put32(body + 8, qp->rq.msn);
	zw_put32(body + 12, qp->rq.msn);
	zw_put32(body + 16, ext->repeat.position);
	zw_put32(body + 20, ext->repeat.offset);
	if (!put_message(qp, body, ext->ack_flags & ACK_REPEAT ? REPEAT_SIZE : ACK_SIZE))
		return false;
	if (ext->awaited) {
		ext->ack_end = qp->tx.position;
		ext->behind_zc = zw_qp_zc_in_flight(qp);
	}
	ext->awaited = false;
	ext->ack_flags = 0;
	ext->ack_owed = false;
	ext->pages_owed = false;
	ext->withheld = false;
	return true;
}

bool zw_ext_may_cork(const struct zw_qp *qp)
{
	return qp->ext.awaited && qp->ext.peer_lone && zw_ext_may_withhold(qp) &&
	       !qp->rq.rnr && !zw_tx_is_aligned(qp) && zw_sq_is_drained(qp) &&
	       zw_responder_is_idle(qp);
}

void zw_ext_rnr_nak(struct zw_qp *qp)
{
	qp->rx.dropped = true;
	qp->rx.taken = 0;
	qp->ext.discarding = true;
	qp->ext.ack_flags &= ~ACK_READY;
	owe_ack(qp, ACK_RNR);
}

void zw_ext_ask_repeat(struct zw_qp *qp)
{
	owe_ack(qp, ACK_REPEAT);
}

bool zw_ext_discards(const struct zw_qp *qp)
{
	const struct zw_header *header = &qp->rx.header;

	if (!zw_is_request(header->opcode))
		return false;
	if (qp->ext.repeat.state == ZW_REPEAT_ASKED)
		return true;
	return qp->ext.discarding && !(zw_takes_receive(header->opcode) &&
				       header->msn == qp->rq.msn && !header->offset);
}

/* The wire has a position's low 32 bits. Returns false unless it is among those unconfirmed. */
static bool get_position(const struct zw_tx *tx, const u8 *field, u64 *position)
{
	u32 behind = (u32)tx->position - zw_get32(field);

	*position = tx->position - behind;
	return behind <= tx->position - tx->confirmed;
}

static bool repeat_asked(struct zw_qp *qp, const u8 *body, u32 len)
{
	u64 position;

	if (len < REPEAT_SIZE || !get_position(&qp->tx, body + 16, &position) ||
	    position == qp->tx.position || !zw_repeat_answer(qp, position, zw_get32(body + 20)))
		return false;
	owe_ack(qp, ACK_REPEATING);
	return true;
}

static u32 ack_received(struct zw_qp *qp, const u8 *body, u32 len)
{
	struct zw_tx *tx = &qp->tx;
	u64 position;

	/* A lie would let the peer read pages after they have been reused. */
	if (!get_position(tx, body + 4, &position) ||
	    tx->position - position < zw_host_tx_unacknowledged(qp))
		return ZW_ERR_MALFORMED;
	/* First, because the frames confirmed include those dropped. */
	if (body[1] & ACK_RNR) {
		if (!zw_sq_rewind(qp, zw_get32(body + 12)))
			return ZW_ERR_MALFORMED;
		qp->ext.waiting = true;
		qp->ext.peer_rnr_timer = body[2] & 0x1f;
	}
	if ((body[1] & ACK_REPEAT) && !repeat_asked(qp, body, len))
		return ZW_ERR_MALFORMED;
	if (body[1] & ACK_READY)
		qp->ext.waiting = false;
	if ((body[1] & ACK_REPEATING) && qp->ext.repeat.state == ZW_REPEAT_ASKED)
		qp->ext.repeat.state = ZW_REPEAT_NEXT;
	zw_qp_confirm(qp, position);
	/*
	 * Programs expect a request to complete before the answer that rides
	 * with this. Later ones stay, since a Terminate may follow and blame one.
	 */
	if (!(qp->ext.ack_owed && qp->ext.pages_owed))
		zw_sq_retire_until(qp, tx->confirmed);
	return ZW_NO_ERROR;
}

/* Later versions may make these messages longer. */
u32 zw_ext_received(struct zw_qp *qp, const u8 *body, u32 len)
{
	if (qp->ext.on && len >= ACK_SIZE && body[0] == ACK)
		return ack_received(qp, body, len);
	if (qp->ext.on && len >= SRQ_SIZE && body[0] == SRQ && qp->setup.xrc == ZW_XRC_TARGET) {
		qp->ext.srq_received = zw_get32(body + 4);
		return ZW_NO_ERROR;
	}
	if (qp->ext.on || qp->negotiated.initiator || len < HELLO_SIZE ||
	    body[0] != HELLO || !body[1] || body[1] > qp->negotiated.extension)
		return ZW_ERR_MALFORMED;
	qp->negotiated.extension = body[1];
	qp->ext.on = true;
	return ZW_NO_ERROR;
}
