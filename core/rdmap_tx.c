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

static bool fill_running(struct zw_qp *qp)
{
	struct zw_tx *tx = &qp->tx;
	bool busy;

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
		do {
			if (tx->source == ZW_FROM_RESPONDER && !zw_responder_may_go_on(qp))
				return false;
			if (!zw_frame_put(qp, &tx->message))
				return tx->source != ZW_FROM_SQ || zw_sq_may_go_on(qp);
		} while (tx->message.sent < tx->message.length);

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
