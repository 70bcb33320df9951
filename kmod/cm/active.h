/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The active side of MPA start-up. All of it needs the QP locked. */
#ifndef ZWK_CM_ACTIVE_H
#define ZWK_CM_ACTIVE_H

#include "kmod/cm/port_mapper.h"
#include "kmod/qp.h"
#include "kmod/net/sock.h"

#define ZWK_STARTUP_TIME	msecs_to_jiffies(ZW_STARTUP_TIME)
#define ZWK_PENDING	1

/* What is on its way to iw_cm's worker; see connect.c. */
enum zwk_posted {
	ZWK_POSTED_NOTHING,
	ZWK_POSTED_SUCCESS,
	ZWK_POSTED_FAILURE,
};

struct zwk_active {
	struct zwk_qp *qp;
	struct zwk_route route;
	struct socket *sock;
	wait_queue_entry_t watch;
	unsigned long since;
	unsigned long retry_at;	/* when, if paused */
	bool paused;
	bool requested;
	int result;		/* of reading the reply */
	int outcome;		/* of the exchange, while the query is awaited */
	struct zwk_query query;
	enum zwk_posted posted;
	struct zw_mpa_params params;
	struct zw_startup peer;
	u8 private_data[ZW_PRIVATE_MAX];
};

/* Sets qp->active. */
int zwk_active_start(struct zwk_qp *qp, const struct zwk_route *route,
		     const struct zw_mpa_params *params);
/* Returns ZWK_PENDING, 0 once there is a reply of any kind, or an errno. */
int zwk_active_advance(struct zwk_active *active);
/* Only keeps the time: returns ZWK_PENDING or an errno. */
int zwk_active_wait(struct zwk_active *active);
/* Gives the QP its connection. */
int zwk_active_establish(struct zwk_active *active);
void zwk_active_end(struct zwk_qp *qp);

#endif
