/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The connecting side of start-up. All of it needs the QP's engine locked. */
#ifndef ZWK_DIAL_H
#define ZWK_DIAL_H

#include "port_mapper.h"
#include "qp.h"
#include "socket.h"

#define ZWK_STARTUP_TIME	msecs_to_jiffies(ZW_STARTUP_TIME)
#define ZWK_DIAL_PENDING	1

/* What is on its way to iw_cm's worker; see connect.c. */
enum zwk_posted {
	ZWK_POSTED_NOTHING,
	ZWK_POSTED_SUCCESS,
	ZWK_POSTED_FAILURE,
};

struct zwk_dial {
	struct zwk_qp *qp;
	struct zwk_route route;
	struct socket *sock;
	wait_queue_entry_t watch;
	unsigned long since;
	unsigned long redial;	/* when, if paused */
	bool paused;
	bool requested;
	int result;		/* of reading the reply */
	int outcome;		/* of the exchange, while the query is awaited */
	struct zwk_query query;
	enum zwk_posted posted;
	struct zw_mpa_params wishes;
	struct zw_startup peer;
	u8 private_data[ZW_PRIVATE_MAX];
};

/* Sets qp->dial. */
int zwk_dial_start(struct zwk_qp *qp, const struct zwk_route *route,
		   const struct zw_mpa_params *wishes);
/* Returns ZWK_DIAL_PENDING, 0 once there is a reply of any kind, or an errno. */
int zwk_dial_advance(struct zwk_dial *dial);
/* Only keeps the time: returns ZWK_DIAL_PENDING or an errno. */
int zwk_dial_wait(struct zwk_dial *dial);
/* Gives the QP its link. */
int zwk_dial_establish(struct zwk_dial *dial);
void zwk_dial_end(struct zwk_qp *qp);

#endif
