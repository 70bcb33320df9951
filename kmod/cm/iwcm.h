/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Connections through iw_cm. */
#ifndef ZWK_CM_IWCM_H
#define ZWK_CM_IWCM_H

#include <rdma/iw_cm.h>
#include <rdma/rdma_cm.h>

#include "kmod/qp.h"

/* iw_cm keeps no namespace, but its only user passes its own id as context. */
static inline const struct rdma_cm_id *zwk_cm_owner(const struct iw_cm_id *id)
{
	return id->context;
}

static inline struct net *zwk_cm_net(const struct iw_cm_id *id)
{
	return zwk_cm_owner(id)->route.addr.dev_addr.net;
}

/* Whether rdma_cm takes this interface, such as a VLAN, to be one with the netdev. */
bool zwk_cm_shares_address(const struct net_device *netdev, const struct rdma_dev_addr *interface);
/* The index of the interface for an id that has a local address. */
int zwk_cm_interface(const struct iw_cm_id *id);
/* Says why a start-up frame cannot be used, and returns an errno; or 0. */
int zwk_cm_check_startup(const struct zw_startup *peer, int result,
			 const struct sockaddr_storage *remote);
void zwk_cm_describe(struct iw_cm_event *event, const struct zw_startup *peer);

int zwk_connect(struct iw_cm_id *id, struct iw_cm_conn_param *param);
int zwk_accept(struct iw_cm_id *id, struct iw_cm_conn_param *param);
int zwk_reject(struct iw_cm_id *id, const void *private_data, u8 length);

extern const struct zwk_transport zwk_iwcm_transport;

#endif
