/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The steps of MPA start-up, on the sockets of host.h. Functions that return an int return
 * 0, -EINPROGRESS if there is more to come, or another negative errno.
 */
#ifndef ZW_CORE_MPA_CONNECT_H
#define ZW_CORE_MPA_CONNECT_H

#include "port_mapper.h"

enum zw_connect_kind {
	ZW_CONNECT_CM,
	ZW_CONNECT_DIRECT,	/* direct.h does the repeating, and needs no older revision */
	ZW_CONNECT_LOOP,	/* a direct one to this very QP, which has no start-up frames */
};

/* The active side. It starts as zeros, and a host may read the first group. */
struct zw_connect {
	void *sock;		/* the host's */
	u64 due;		/* when to advance at the latest */
	bool requested;		/* TCP has connected */
	enum zw_startup_result result;
	struct zw_startup peer;
	struct zw_query query;	/* once that is over, the host closes its UDP socket */

	const struct zw_qp *qp;	/* or NULL */
	enum zw_connect_kind kind;
	u16 port;
	u64 since;
	u64 paused_until;	/* or 0 */
	bool asking;		/* the pause is for the mapper's answer */
	int outcome;		/* of the exchange, while the query may still be awaited */
	struct zw_mpa_params params;
	u8 private_data[ZW_PRIVATE_MAX];
};

/*
 * For ZW_CONNECT_CM, the host has called zw_query_init(). @params->cm goes only to a listener
 * that looks like RoCE. Returns 0 if it is under way.
 */
int zw_connect_start(struct zw_connect *connect, const struct zw_qp *qp,
		     enum zw_connect_kind kind, const struct zw_mpa_params *params, u16 port,
		     u64 now);

/*
 * Call it whenever a socket has news. A rejection is -ECONNREFUSED for rdma_cm. In a direct
 * connection it is -ENXIO, or -EAGAIN if the peer is going to connect instead.
 */
int zw_connect_advance(struct zw_connect *connect, u64 now);
/* Only keeps the time, for a host that cannot act on a success at once. */
int zw_connect_wait(struct zw_connect *connect, u64 now);
/* After a success. */
void zw_connect_conclude(const struct zw_connect *connect, struct zw_negotiated *negotiated);

/* Whether the TCP socket can have no news that matters. */
static inline bool zw_connect_is_paused(const struct zw_connect *connect)
{
	return connect->paused_until || connect->outcome != -EINPROGRESS;
}

/* Reads a request or a reply, until *@result is no longer ZW_STARTUP_MORE. */
int zw_startup_read(void *sock, struct zw_startup *peer, enum zw_startup_result *result);

/* The passive side's answers to a request. */
int zw_passive_accept(void *sock, const struct zw_startup *peer,
		      const struct zw_mpa_params *params, struct zw_negotiated *negotiated);
int zw_passive_reject(void *sock, const struct zw_startup *peer,
		      const struct zw_mpa_params *params);

#endif
