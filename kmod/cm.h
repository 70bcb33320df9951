/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Connections through iw_cm. */
#ifndef ZWK_CM_H
#define ZWK_CM_H

#include <rdma/iw_cm.h>
#include <rdma/rdma_cm.h>

#include "qp.h"

/* How long start-up may take, the other program's decision included. */
#define ZWK_STARTUP_TIME	(30 * HZ)

struct zwk_listener;

/* iw_cm keeps no namespace, but its only user passes its own id as context. */
static inline struct net *zwk_cm_net(const struct iw_cm_id *id)
{
	const struct rdma_cm_id *owner = id->context;

	return owner->route.addr.dev_addr.net;
}

/* cm.c */

/* Finds and locks the QP that a connect or accept names, if it may be used. */
struct zwk_qp *zwk_cm_lock_qp(struct iw_cm_id *id,
			      const struct iw_cm_conn_param *param,
			      struct zw_wishes *wishes);
void zwk_cm_unlock_qp(struct zwk_qp *qp);
/* Says why a start-up frame cannot be used, and returns an errno; or 0. */
int zwk_cm_check_startup(const struct zw_startup *peer, int result,
			 const struct sockaddr_storage *remote);
void zwk_cm_describe(struct iw_cm_event *event, const struct zw_startup *peer);
/* From now on, @id is owed an event. */
void zwk_cm_hold(struct zwk_qp *qp, struct iw_cm_id *id);
void zwk_cm_release(struct zwk_qp *qp);
/* Tells iw_cm that the connection has ended, if there was one. */
void zwk_cm_closed(struct zwk_qp *qp);

/* dial.c */
int zwk_connect(struct iw_cm_id *id, struct iw_cm_conn_param *param);
void zwk_dial_advance(struct zwk_qp *qp);

/* listener.c */
int zwk_create_listen(struct iw_cm_id *id, int backlog);
int zwk_destroy_listen(struct iw_cm_id *id);
/* Passes a request to the program; -EAGAIN means that its backlog is full. */
int zwk_listener_announce(struct zwk_listener *listener,
			  struct iw_cm_event *event);
void zwk_listener_put(struct zwk_listener *listener);

/* caller.c: takes over @sock and a reference to @listener. */
void zwk_caller_start(struct zwk_listener *listener, struct socket *sock);
int zwk_accept(struct iw_cm_id *id, struct iw_cm_conn_param *param);
int zwk_reject(struct iw_cm_id *id, const void *private_data, u8 length);

#endif
