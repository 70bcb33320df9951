// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "keepalive.h"

#define CHECK_TIME	500
/* One lost packet is no silence, however long TCP waits before the next. */
#define TRIES_MIN	2
#define USER_TIMEOUT_MAX 0x7fffffffU
#define KEEPALIVE_COUNT_MAX 127

struct zw_keepalive zw_silence_init(struct zw_silence *silence, enum zw_service service,
				    u32 peer_timeout)
{
	u32 idle = (peer_timeout + 1) / 2, interval = (peer_timeout + 9) / 10;

	*silence = (struct zw_silence) {
		.keepalive = service != ZW_RELIABLE && peer_timeout,
		.peer_timeout = peer_timeout * 1000,
	};
	/* RC by hand sends probes only while a request waits. */
	if (!silence->keepalive)
		return (struct zw_keepalive) { 1, 1, KEEPALIVE_COUNT_MAX };
	/* The last one leaves when the time is up. */
	return (struct zw_keepalive) {
		idle, interval, (peer_timeout - idle + interval - 1) / interval + 1
	};
}

/* 0 is for ever. */
static u32 limit_of(const struct zw_silence *silence, const struct zw_qp *qp, u32 patience)
{
	if (qp->setup.service != ZW_RELIABLE)
		return silence->peer_timeout;
	return zw_sq_is_drained(qp) ? 0 : patience;
}

/*
 * While TCP retries, its user time-out is kept just out of reach. It then never gives up
 * by itself, and pauses for no longer than that margin, so it soon finds that an outage
 * has ended. A closed window needs none, and must have none if our process is stopped.
 */
static void postpone_timeout(struct zw_silence *silence, const struct zw_tcp_status *tcp,
			     bool answered, u64 now)
{
	bool retrying = silence->busy &&
			(tcp->retransmits || (tcp->probes && !tcp->unacknowledged));
	u64 timeout;

	/* TCP counts from the first retransmission of its recovery, or the last packet. */
	if (!silence->retrying_since && (tcp->retransmits || tcp->recovering))
		silence->retrying_since = now;
	else if (!silence->retrying_since && retrying)
		silence->retrying_since = now - tcp->since_ack;
	else if (!retrying && !tcp->recovering && (answered || !silence->busy))
		silence->retrying_since = 0;
	timeout = retrying ? now - silence->retrying_since + ZW_RETRANSMIT_TIME : 0;
	silence->user_timeout = timeout < USER_TIMEOUT_MAX ? timeout : USER_TIMEOUT_MAX;
}

bool zw_silence_check(struct zw_silence *silence, const struct zw_qp *qp,
		      const struct zw_tcp_status *tcp, u32 patience, u64 now)
{
	bool answered = tcp->since_ack <= now - silence->checked, was_busy = silence->busy;
	u32 limit = limit_of(silence, qp, patience), tries = tcp->retransmits + tcp->probes;
	/* An answer to the latest may still be on its way. */
	u32 unanswered = zw_min(tries, silence->tries);
	bool overdue;

	silence->busy = tcp->unacknowledged || !zw_sq_is_drained(qp);
	silence->position = qp->tx.position;
	silence->checked = now;
	silence->next_check = now + CHECK_TIME;
	silence->tries = tries;
	if (qp->setup.service == ZW_RELIABLE)
		silence->keepalive = was_busy && !zw_sq_is_drained(qp);
	if (qp->setup.service == ZW_RELIABLE || limit)
		postpone_timeout(silence, tcp, answered, now);

	if (answered || !was_busy || !limit) {
		silence->since = now;
		silence->old_tries = tries;
	} else if (tries < silence->old_tries) {
		/* TCP counts in a byte. */
		silence->old_tries = 0;
	}
	if (!limit || now - silence->since < limit) {
		silence->timely_tries = tries;
		return false;
	}
	/* TCP's pauses grow, so an outage may have ended since its last try within the limit. */
	overdue = tcp->retransmits &&
		  now - silence->since - limit > ZW_RETRANSMIT_TIME + 2 * CHECK_TIME;
	return (overdue || unanswered > silence->timely_tries) &&
	       unanswered >= (u32)silence->old_tries + TRIES_MIN;
}
