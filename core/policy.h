/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * How long a host waits, and what it makes of a failure. The clock and the sockets are
 * the host's, but programs must see the same on each. Times are in milliseconds.
 */
#ifndef ZW_CORE_POLICY_H
#define ZW_CORE_POLICY_H

#include "qp.h"

/* How long start-up may take, the other program's decision included. */
#define ZW_STARTUP_TIME		30000
/* Connections that have yet to send their request; as many more wait in TCP. */
#define ZW_MAX_PENDING		1024
/* How long such a one may hold up later ones from its host, or keep its place. */
#define ZW_TURN_TIME		250
/* How long a plain peer's Send waits for a receive. */
#define ZW_STALL_TIME		5000
/* How long an abrupt close, or an exit, waits for the last report to get through. */
#define ZW_ACK_TIME		750
/* How long the news of a peer's disconnect waits for the program to poll. */
#define ZW_POLL_TIME		250
/* How long a closed stream is kept for the peer to read the rest. */
#define ZW_LINGER_TIME		30000

/*
 * How long after its port went down a device cuts rdma_cm's connections off. TCP rides out
 * a short loss of carrier, if the interface is still @up.
 */
static inline u32 zw_outage_time(bool up)
{
	return up ? 2000 : 0;
}

/*
 * Programs tell their peer to connect and only then listen; perftest is one. Returns
 * the pause before rdma_cm's call is repeated, or 0 once it has @waited long enough.
 */
static inline u32 zw_reconnect_pause(u32 waited)
{
	return waited > 1000 ? 0 : 20 + waited / 2;
}

/* Whether a CQ with this @head still holds the entry that once made its tail @end. */
static inline bool zw_is_unpolled(u32 end, u32 head, u32 entries)
{
	return end - head - 1 < entries;
}

/*
 * An adapter's last completions come well before the peer's disconnect, but ours may come
 * with it. A program that destroys its QP on that event, as libfabric does, would lose them.
 * For a flushed QP with unpolled successes, returns the pause before the host looks again,
 * or 0 if the event is due.
 */
static inline u32 zw_disconnect_pause(const struct zw_qp *qp, u32 waited)
{
	return qp->lost && waited < ZW_POLL_TIME ? 1 + waited / 4 : 0;
}

/*
 * RFC 6581: a peer that knows only revision 1 just closes. After a close, returns
 * true if @params have been changed for another call.
 */
static inline bool zw_fall_back(const struct zw_startup *peer,
				struct zw_mpa_params *params)
{
	if (peer->received || params->revision != 2)
		return false;
	params->revision = 1;
	return true;
}

/* The private bytes that rdma_cm can pass on. */
#define ZW_CM_PRIVATE_MAX	255

/* Whether a request or an acceptance would lose more than padding in rdma_cm. */
static inline bool zw_private_data_overflows(const struct zw_startup *peer)
{
	u32 at;

	for (at = ZW_CM_PRIVATE_MAX; at < peer->private_length; at++)
		if (peer->private_data[at])
			return true;
	return false;
}

/* The default for how long a peer may be silent, in seconds; see silence.h. */
#define ZW_PEER_TIMEOUT		30

/* Whether a Send that finds no receive is given up. A count of 7 means never. */
static inline bool zw_rnr_is_limited(const struct zw_qp *qp, u8 rnr_retry)
{
	return qp->setup.transport == ZW_RC && rnr_retry != 7;
}

enum zw_alarm {
	ZW_NO_ALARM,
	ZW_ALARM_ACCESS,
	ZW_ALARM_FATAL,
};

/* The asynchronous event for the Terminate that ended the stream. */
static inline enum zw_alarm zw_terminate_alarm(const struct zw_qp *qp)
{
	if (!qp->peer_terminated)
		return zw_error_is_access(qp->error) ? ZW_ALARM_ACCESS : ZW_ALARM_FATAL;
	/* On InfiniBand, a requester hears of its fault by the completion alone. */
	return qp->setup.transport == ZW_IWARP ? ZW_ALARM_FATAL : ZW_NO_ALARM;
}

#endif
