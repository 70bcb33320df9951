/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * How long a host waits. The clock and the sockets are the host's, but programs must see
 * the same on each. Times are in milliseconds.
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
/* How long an abrupt close, or an exit, waits for the last ack to get through. */
#define ZW_ACK_TIME		750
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

/* Whether a CQ with this @head still holds the entry that once made its tail @end. */
static inline bool zw_is_unpolled(u32 end, u32 head, u32 entries)
{
	return end - head - 1 < entries;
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

/* The default for how long a peer may be silent, in seconds; see keepalive.h. */
#define ZW_PEER_TIMEOUT		30

#endif
