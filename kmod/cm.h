/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Connections through iw_cm. */
#ifndef ZWK_CM_H
#define ZWK_CM_H

#include <rdma/iw_cm.h>
#include <rdma/rdma_cm.h>

#include "qp.h"

/* iw_cm keeps no namespace, but its only user passes its own id as context. */
static inline const struct rdma_cm_id *zwk_cm_owner(const struct iw_cm_id *id)
{
	return id->context;
}

static inline struct net *zwk_cm_net(const struct iw_cm_id *id)
{
	return zwk_cm_owner(id)->route.addr.dev_addr.net;
}

/* cm.c */

/* Whether rdma_cm takes this interface, such as a VLAN, to be one with the netdev. */
bool zwk_cm_shares_address(const struct net_device *netdev, const struct rdma_dev_addr *interface);
/* The index of the interface for an id that has a local address. */
int zwk_cm_interface(const struct iw_cm_id *id);
/* Finds and locks the QP that a connect or accept names, if it may be used. */
struct zwk_qp *zwk_cm_lock_qp(struct iw_cm_id *id,
			      const struct iw_cm_conn_param *param,
			      struct zw_mpa_params *wishes);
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

/* connect.c */
int zwk_connect(struct iw_cm_id *id, struct iw_cm_conn_param *param);
void zwk_connect_advance(struct zwk_qp *qp);
/* For each request that is rejected. Returns false if it is a caller's. */
bool zwk_connect_report_success(struct iw_cm_id *request);

/* listener.c */
int zwk_enable_device(struct ib_device *ibdev);
int zwk_create_listen(struct iw_cm_id *id, int backlog);
int zwk_destroy_listen(struct iw_cm_id *id);

/* accept.c */
int zwk_accept(struct iw_cm_id *id, struct iw_cm_conn_param *param);
int zwk_reject(struct iw_cm_id *id, const void *private_data, u8 length);

#endif
