/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_DEVICE_GID_H
#define ZWK_DEVICE_GID_H

#include <linux/in6.h>
#include <rdma/ib_verbs.h>

#include "core/gid.h"

struct zwk_device;

struct zwk_gids {
	struct work_struct work;
	seqlock_t lock;
	struct zw_gid_table table;
	union ib_gid hardware;
};

void zwk_gids_init(struct zwk_device *device);
/* Any context. Takes over a reference from ib_device_get_by_netdev(). */
void zwk_gids_refresh(struct zwk_device *device);
int zwk_query_gid(struct ib_device *ibdev, u32 port, int index,
		  union ib_gid *gid);

/* Returns false unless slot @index holds an IP address. */
bool zwk_gid_address(struct zwk_device *device, u32 index,
		     struct in6_addr *address);
bool zwk_gids_include(struct zwk_device *device, const struct in6_addr *address);
/* Returns false if the device has no address of this family. */
bool zwk_gids_primary(struct zwk_device *device, bool ipv4,
		      struct in6_addr *address);

/* Checks an address vector, and yields the addresses of both ends. */
int zwk_resolve_path(struct zwk_device *device, const struct rdma_ah_attr *path,
		     bool multicast, struct in6_addr *local,
		     struct in6_addr *remote);

int zwk_gid_notifiers_init(void);
void zwk_gid_notifiers_exit(void);

#endif
