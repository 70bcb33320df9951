/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Notices a peer that has vanished without a reset. A peer is alive for as long as its
 * TCP answers, even if it takes no data, and an idle RC QP that was connected by hand
 * does not ask. TCP's own user time-out would end both. Times are in milliseconds.
 */
#ifndef ZW_CORE_KEEPALIVE_H
#define ZW_CORE_KEEPALIVE_H

#include "qp.h"

/* The default for how long a peer may be silent, in seconds. */
#define ZW_PEER_TIMEOUT		30
/* TCP's longest pause between retransmissions, while there is a user_timeout. */
#define ZW_RETRANSMIT_TIME	5000

/* TCP's settings of these names, in seconds. */
struct zw_keepalive {
	u32 idle, interval, count;
};

/* What the host reads from its socket. */
struct zw_tcp_status {
	u32 since_ack;
	u8 retransmits;
	u8 probes;		/* unanswered, for a window or to keep alive */
	bool recovering;	/* from a loss */
	bool unacknowledged;	/* whether any byte is */
};

struct zw_peer_watch {
	/* For the host to apply to its socket, at the start and after each check. */
	u32 user_timeout;
	bool keepalive;

	u64 next_check;
	u64 checked;		/* when last */
	u64 position;		/* of the stream, then */
	u64 since;		/* the last answer, or when we began to wait for one */
	u64 retrying_since;	/* 0 unless TCP is */
	u32 peer_timeout;
	u16 tries, old_tries;	/* TCP's count at the last check, and at @since */
	u16 timely_tries;	/* at the last check within the limit */
	bool busy;
};

/* @peer_timeout is in seconds, and 0 for none. Returns settings for the socket. */
struct zw_keepalive zw_keepalive_init(struct zw_peer_watch *watch, enum zw_transport transport,
				      u32 peer_timeout);

/* Whether the host is to check, at next_check. An idle stream needs no timer. */
static inline bool zw_keepalive_is_active(const struct zw_peer_watch *watch,
					  const struct zw_qp *qp)
{
	return qp->state == ZW_RUNNING &&
	       (watch->busy || watch->position != qp->tx.position);
}

/* Returns whether the peer is given up. @timeout is zw_qp_timeout(). */
bool zw_keepalive_check(struct zw_peer_watch *watch, const struct zw_qp *qp,
			const struct zw_tcp_status *tcp, u32 timeout, u64 now);

/* On InfiniBand a request fails by its completion, and UC never does. */
static inline bool zw_peer_timeout_is_fatal(const struct zw_qp *qp)
{
	return qp->setup.transport == ZW_IWARP;
}

#endif
