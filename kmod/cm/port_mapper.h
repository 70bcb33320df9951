/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Asking a peer's port mapper, and standing in for this host's. */
#ifndef ZWK_CM_PORT_MAPPER_H
#define ZWK_CM_PORT_MAPPER_H

#include "core/port_mapper.h"
#include "kmod/net/sock.h"

struct zwk_mapper;
struct zwk_qp;

/* Answers at a listener's address. NULL if it cannot, as when iwpmd does. */
struct zwk_mapper *zwk_mapper_get(const struct zwk_bind_address *listener);
void zwk_mapper_put(struct zwk_mapper *mapper);

/* It needs the QP locked, and wakes it. */
struct zwk_query {
	struct zw_query core;
	struct zwk_qp *qp;
	struct socket *sock;	/* from the first request on */
	wait_queue_entry_t watch;
};

void zwk_query_init(struct zwk_query *query, struct zwk_qp *qp, const struct zwk_route *route);
/* Returns true if it has changed the route's remote port. @now is as in zw_query. */
bool zwk_query_advance(struct zwk_query *query, struct zwk_route *route, u32 now,
		       bool connect_failed);
void zwk_query_end(struct zwk_query *query);

#endif
