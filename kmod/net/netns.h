/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_NET_NETNS_H
#define ZWK_NET_NETNS_H

#include <rdma/ib_verbs.h>

#include "uapi/zwarp_abi.h"

#define ZWK_DRIVER_ID	((enum rdma_driver_id)ZW_DRIVER_ID)

/* Count a socket after it has been made, and until before it is released. */
void zwk_netns_count(struct net *net, int change);

int zwk_netns_init(void);
void zwk_netns_exit(void);

#endif
