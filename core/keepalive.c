// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "keepalive.h"

#define CHECK_TIME	500
/* One lost packet is no silence, however long TCP waits before the next. */
#define TRIES_MIN	2
#define USER_TIMEOUT_MAX 0x7fffffffU
#define KEEPALIVE_COUNT_MAX 127

struct zw_keepalive zw_keepalive_init(struct zw_peer_watch *watch, enum zw_transport transport,
				      u32 peer_timeout)
{
	u32 idle = (peer_timeout + 1) / 2, interval = (peer_timeout + 9) / 10;

	*watch = (struct zw_peer_watch) {
		.keepalive = transport != ZW_RC && peer_timeout,
		.peer_timeout = peer_timeout * 1000,
	};
	/* RC by hand sends probes only while a request waits. */
	if (!watch->keepalive)
		return (struct zw_keepalive) { 1, 1, KEEPALIVE_COUNT_MAX };
	/* The last one leaves when the time is up. */
	return (struct zw_keepalive) {
		idle, interval, (peer_timeout - idle + interval - 1) / interval + 1
	};
}

/* 0 is for ever. */
static u32 limit_of(const struct zw_peer_watch *watch, const struct zw_qp *qp, u32 timeout)
{
	if (zw_stream_transport(qp) != ZW_RC)
		return watch->peer_timeout;
	return zw_sq_is_drained(qp) ? 0 : timeout;
}

/*
 * While TCP retries, its user time-out is kept just out of reach. It then never gives up
 * by itself, and pauses for no longer than that margin, so it soon finds that an outage
 * has ended. A closed window needs none, and must have none if our process is stopped.
 */
static void postpone_timeout(struct zw_peer_watch *watch, const struct zw_tcp_status *tcp,
			     bool answered, u64 now)
{
	bool retrying = watch->busy &&
			(tcp->retransmits || (tcp->probes && !tcp->unacknowledged));
	u64 timeout;

	/* TCP counts from the first retransmission of its recovery, or the last packet. */
	if (!watch->retrying_since && (tcp->retransmits || tcp->recovering))
		watch->retrying_since = now;
	else if (!watch->retrying_since && retrying)
		watch->retrying_since = now - tcp->since_ack;
	else if (!retrying && !tcp->recovering && (answered || !watch->busy))
		watch->retrying_since = 0;
	timeout = retrying ? now - watch->retrying_since + ZW_RETRANSMIT_TIME : 0;
	watch->user_timeout = timeout < USER_TIMEOUT_MAX ? timeout : USER_TIMEOUT_MAX;
}

bool zw_keepalive_check(struct zw_peer_watch *watch, const struct zw_qp *qp,
			const struct zw_tcp_status *tcp, u32 timeout, u64 now)
{
	bool answered = tcp->since_ack <= now - watch->checked, was_busy = watch->busy;
	u32 limit = limit_of(watch, qp, timeout), tries = tcp->retransmits + tcp->probes;
	/* An answer to the latest may still be on its way. */
	u32 unanswered = zw_min(tries, watch->tries);
	bool overdue;

	watch->busy = tcp->unacknowledged || !zw_sq_is_drained(qp);
	watch->position = qp->tx.position;
	watch->checked = now;
	watch->next_check = now + CHECK_TIME;
	watch->tries = tries;
	if (zw_stream_transport(qp) == ZW_RC)
		watch->keepalive = was_busy && !zw_sq_is_drained(qp);
	if (zw_stream_transport(qp) == ZW_RC || limit)
		postpone_timeout(watch, tcp, answered, now);

	if (answered || !was_busy || !limit) {
		watch->since = now;
		watch->old_tries = tries;
	} else if (tries < watch->old_tries) {
		/* TCP counts in a byte. */
		watch->old_tries = 0;
	}
	if (!limit || now - watch->since < limit) {
		watch->timely_tries = tries;
		return false;
	}
	/* TCP's pauses grow, so an outage may have ended since its last try within the limit. */
	overdue = tcp->retransmits &&
		  now - watch->since - limit > ZW_RETRANSMIT_TIME + 2 * CHECK_TIME;
	return (overdue || unanswered > watch->timely_tries) &&
	       unanswered >= (u32)watch->old_tries + TRIES_MIN;
}
