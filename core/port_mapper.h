/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The UDP protocol of iwpmd, the iWARP port mapper; see Documentation/wire.md. An adapter
 * listens on a TCP port that its host's mapper has picked, and asks before it connects.
 */
#ifndef ZW_CORE_PORT_MAPPER_H
#define ZW_CORE_PORT_MAPPER_H

#include "qp.h"

#define ZW_MAPPER_PORT		3935
#define ZW_MAPPER_REQUEST_SIZE	64
#define ZW_MAPPER_REPLY_SIZE	48
/* Room for a datagram, so that one which is too long shows. */
#define ZW_MAPPER_ROOM		(ZW_MAPPER_REQUEST_SIZE + 1)
/* How long an attempt goes unanswered before a query, and a failed one waits for that. */
#define ZW_QUERY_TIME		1000

/*
 * If @message is a request, makes it the reply, and returns true. iWARP's listeners are on
 * the ports that they name, so that is the answer for any port, and TCP says the rest.
 */
bool zw_mapper_answer(u8 *message, u32 length);

/* The listener that a request is about. */
struct zw_service {
	struct zw_gid address;
	u16 port;
	u8 space;
};

/* These two are for a reply from zw_mapper_answer(). */
struct zw_service zw_mapper_service(const u8 *reply);
/* That listener looks like RoCE, and is at this TCP port. */
void zw_mapper_redirect(u8 *reply, u16 port);

/*
 * Most peers have no mapper, so an attempt goes first to the port that was named, and the
 * query begins only if that goes badly. Times are in milliseconds from its start.
 */
struct zw_query {
	u8 request[ZW_MAPPER_REQUEST_SIZE];
	u32 start;
	u32 due;	/* of the next request */
	bool started;
	bool rejected;	/* the mapper knows of no such listener, so far */
	bool over;	/* the host sets it too, if no mapper is there */
	bool roce;	/* the listener looks like RoCE */
	u32 patience;	/* see zw_query_lead() */
	bool roce_only;
};

/* Nobody must be able to guess @handle. */
void zw_query_init(struct zw_query *query, u64 handle, const struct zw_gid *local,
		   u16 local_port, const struct zw_gid *remote, u16 remote_port);
/*
 * For an end that looks like RoCE, whose ports may be a TCP service's as well. Each attempt
 * then waits @patience for an answer, and with @roce_only is made only to such a listener.
 */
void zw_query_lead(struct zw_query *query, u8 space, u32 patience, bool roce_only);
/* Returns true if the request is to be sent now. */
bool zw_query_step(struct zw_query *query, u32 now, bool connect_failed);
/* Whether an attempt that has failed may yet be sent elsewhere. */
bool zw_query_is_awaited(const struct zw_query *query, u32 now);
/* Returns true if @message gives the port, and has been made its acknowledgement. */
bool zw_query_take(struct zw_query *query, u8 *message, u32 length, u16 *port);

#endif
