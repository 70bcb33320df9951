// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Ends a connection so that its flush can be trusted.
 *
 * With no page on loan, all that TCP has is copies: the socket goes on to deliver
 * them by itself, and the QP is flushed at once.
 *
 * A kernel consumer sends its requests again after a flush, perhaps by another path, so
 * none may arrive later. What the peer does not acknowledge soon is dropped by a reset.
 *
 * With pages on loan, a graceful close first waits for the peer to close too, so
 * that our last report or Terminate gets there. An abrupt one does so only briefly, and
 * only if a request waits for that report. Then the lent frames are spoilt and the
 * connection is reset. The flush comes when this machine's transmit queues have
 * let go of the pages, because a frame's trailer may have left before a
 * retransmission of its payload, and a plain peer ignores trailers without CRC.
 */
#include <net/tcp.h>

#include "engine.h"
#include "link.h"

#define PEER_TIME	(5 * HZ)
#define ACK_TIME	HZ
#define DRAIN_TIME	(HZ / 10)

static void raise_error(struct zwk_qp *qp)
{
	const struct zw_qp *core = &qp->core;
	enum zw_alarm alarm = zw_terminate_alarm(core);

	if (alarm != ZW_NO_ALARM)
		zwk_qp_raise(qp, alarm == ZW_ALARM_ACCESS ? IB_EVENT_QP_ACCESS_ERR :
							    IB_EVENT_QP_FATAL);
}

static void begin(struct zwk_qp *qp)
{
	struct zwk_link *link = qp->link;

	link->phase = ZWK_LINK_CLOSING;
	link->deadline = jiffies + (zwk_qp_is_kernel(qp) ? ACK_TIME : PEER_TIME);
	zwk_record_closed(qp);
	if (qp->core.error)
		raise_error(qp);
	zwk_output_fill_last(qp);
	link->report_deadline = jiffies;
	if (zw_qp_ack_is_at_risk(&qp->core))
		link->report_deadline += msecs_to_jiffies(ZW_ACK_TIME);
}

static bool may_linger(struct zwk_qp *qp)
{
	const struct zwk_link *link = qp->link;
	u32 fin = link->sk->sk_shutdown & SEND_SHUTDOWN ? 1 : 0;

	if (link->severed || zw_qp_zc_in_flight(&qp->core))
		return false;
	return !zwk_qp_is_kernel(qp) || zw_host_tx_unacknowledged(&qp->core) <= fin;
}

static unsigned long deadline_of(const struct zwk_qp *qp)
{
	const struct zwk_link *link = qp->link;

	return link->urgency == ZWK_ABRUPT && zw_qp_zc_in_flight(&qp->core) ?
	       link->report_deadline : link->deadline;
}

static bool worth_waiting(const struct zwk_qp *qp)
{
	const struct zwk_link *link = qp->link;

	if (link->severed || link->urgency == ZWK_NOW || link->sk->sk_state == TCP_CLOSE ||
	    time_after_eq(jiffies, deadline_of(qp)))
		return false;
	/* The acknowledgement of our FIN will wake us. */
	if (!zw_qp_zc_in_flight(&qp->core))
		return true;
	return !qp->core.peer_terminated && !(link->sk->sk_shutdown & RCV_SHUTDOWN);
}

static void reset(struct zwk_link *link)
{
	zwk_seals_spoil(&link->seals);
	zwk_output_drop(link);
	link->sk->sk_prot->disconnect(link->sk, 0);
	link->phase = ZWK_LINK_RESET;
	link->deadline = jiffies + DRAIN_TIME;
}

static bool pages_are_queued(const struct zwk_link *link)
{
	return zwk_loans_held(link) || (sk_wmem_alloc_get(link->sk) &&
					time_before(jiffies, link->deadline));
}

void zwk_closing_advance(struct zwk_qp *qp)
{
	struct zwk_link *link = qp->link;

	if (link->phase == ZWK_LINK_OPEN)
		begin(qp);

	if (link->phase == ZWK_LINK_CLOSING) {
		bool finished = zwk_output_finish(link);

		if (may_linger(qp)) {
			zwk_link_detach(qp);
			zwk_linger(link);
			return;
		}
		if (worth_waiting(qp)) {
			zwk_engine_wake_by(qp, finished ? deadline_of(qp) :
							  jiffies + ZWK_RETRY_TIME);
			return;
		}
		reset(link);
	}

	if (link->urgency != ZWK_NOW && pages_are_queued(link)) {
		/* A loan wakes us when it comes back; the socket's count does not. */
		if (!zwk_loans_held(link) || time_before(jiffies, link->deadline))
			zwk_engine_wake_by(qp, jiffies + 1);
		return;
	}
	zwk_link_detach(qp);
	zwk_link_free(link);
}
