/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The sockets of the active side of MPA start-up. All of it needs the QP locked. */
#ifndef ZWK_CM_ACTIVE_H
#define ZWK_CM_ACTIVE_H

#include "core/mpa_connect.h"
#include "kmod/net/sock.h"
#include "kmod/qp.h"

/* What is on its way to iw_cm's worker; see iwcm.c. */
enum zwk_posted {
	ZWK_POSTED_NOTHING,
	ZWK_POSTED_SUCCESS,
	ZWK_POSTED_FAILURE,
};

struct zwk_active {
	struct zw_connect core;
	struct zwk_qp *qp;
	struct zwk_route route;
	struct socket *udp;		/* while it asks the peer's port mapper */
	wait_queue_entry_t watch, udp_watch;
	enum zwk_posted posted;
};

/* Sets qp->active. */
int zwk_active_start(struct zwk_qp *qp, enum zw_connect_kind kind, const struct zwk_route *route,
		     const struct zw_mpa_params *params);
/* Returns as zw_connect_advance() does. Once an event is posted, it only keeps the time. */
int zwk_active_advance(struct zwk_active *active);
/* Gives the QP its connection. */
int zwk_active_establish(struct zwk_active *active);
void zwk_active_end(struct zwk_qp *qp);

#endif
