// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Decides what leaves next. Acks go out between any two frames; requests and
 * Read Responses take turns, a whole message at a time.
 */
#include "internal.h"

static bool take_from(struct zw_qp *qp, enum zw_source source)
{
	struct zw_tx *tx = &qp->tx;

	if (!(source == ZW_FROM_SQ ? zw_sq_next(qp, &tx->message) :
				     zw_responder_next(qp, &tx->message)))
		return false;
	tx->source = source;
	tx->last_source = source;
	return true;
}

static bool have_message(struct zw_qp *qp)
{
	if (qp->tx.source != ZW_FROM_NONE)
		return true;
	if (qp->rx.halted)
		return take_from(qp, ZW_FROM_RESPONDER);
	if (qp->tx.last_source == ZW_FROM_RESPONDER)
		return take_from(qp, ZW_FROM_SQ) ||
		       take_from(qp, ZW_FROM_RESPONDER);
	return take_from(qp, ZW_FROM_RESPONDER) || take_from(qp, ZW_FROM_SQ);
}

static bool put_prompt(struct zw_qp *qp)
{
	struct zw_message message;

	zw_message_empty_write(&message);
	qp->tx.prompt_owed = !zw_frame_put(qp, &message);
	return !qp->tx.prompt_owed;
}

/* Whether the next frame of a message with on-demand memory can be made. */
static bool source_is_present(struct zw_qp *qp)
{
	const struct zw_message *message = &qp->tx.message;
	u32 left = message->length - message->sent;
	u32 len = zw_min(left, zw_tx_is_aligned(qp) ? qp->tx.segment : ZW_ULPDU_MAX);
	struct zw_cursor source = { message->sges, message->sent };
	enum zw_presence presence = zw_page_in(qp, source, len, left, false);

	if (presence != ZW_HOLE)
		return presence == ZW_PRESENT;
	if (qp->tx.source == ZW_FROM_SQ)
		zw_sq_break_off(qp);
	else
		zw_responder_fail(qp, ZW_ERR_SOURCE_BOUNDS);
	return false;
}

/* Returns whether the message is all in the batch. If not, @more is as zw_tx_fill()'s result. */
static bool put_frames(struct zw_qp *qp, bool *more)
{
	struct zw_message *message = &qp->tx.message;
	bool own = qp->tx.source == ZW_FROM_SQ;

	*more = own && qp->setup.xrc && !zw_xrc_name_srq(qp);
	if (*more)
		return false;
	do {
		if ((!own && !zw_responder_may_go_on(qp)) ||
		    (message->on_demand && !source_is_present(qp)))
			return false;
		if (!zw_frame_put(qp, message)) {
			*more = (!own || zw_sq_may_go_on(qp)) &&
				(!message->on_demand || source_is_present(qp));
			return false;
		}
	} while (message->sent < message->length);
	return true;
}

static bool fill_running(struct zw_qp *qp)
{
	struct zw_tx *tx = &qp->tx;
	bool busy, more;

	if (!tx->opened) {
		if (!zw_rtr_put(qp))
			return true;
		if (!tx->opened)
			return false;
	}
	busy = have_message(qp);
	/* Any frame will do as a prompt. */
	tx->prompt_owed &= !busy;
	if (qp->ext.on && !zw_ext_put_ack(qp, busy))
		return true;

	for (; busy; busy = have_message(qp)) {
		if (!put_frames(qp, &more))
			return more || tx->source == ZW_FROM_NONE;
		if (tx->source == ZW_FROM_SQ)
			zw_sq_sent(qp, &tx->message);
		else
			zw_responder_sent(qp, &tx->message);
		tx->source = ZW_FROM_NONE;
	}
	if (qp->rx.halted)
		zw_qp_close(qp);
	return qp->state == ZW_RUNNING && tx->prompt_owed && !put_prompt(qp);
}

static bool fill_closing(struct zw_qp *qp)
{
	struct zw_tx *tx = &qp->tx;
	struct zw_message message;

	/* Nothing is sent in answer to a Terminate. */
	if (qp->peer_terminated)
		return false;
	if (qp->ext.on && !zw_ext_put_ack(qp, false))
		return true;
	if (!tx->terminate_size)
		return false;
	zw_message_control(&message, ZW_TERMINATE, ZW_QUEUE_TERMINATE, 1,
			   tx->terminate, tx->terminate_size);
	if (!zw_frame_put(qp, &message))
		return true;
	tx->terminate_size = 0;
	return false;
}

bool zw_tx_fill(struct zw_qp *qp)
{
	if (qp->state != ZW_RUNNING && qp->state != ZW_CLOSING)
		return false;
	zw_frame_new_batch(qp);
	return qp->state == ZW_RUNNING ? fill_running(qp) : fill_closing(qp);
}
