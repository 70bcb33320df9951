/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_DEVICE_GID_H
#define ZWK_DEVICE_GID_H

#include <linux/in6.h>
#include <rdma/ib_verbs.h>

#include "core/gid.h"

/* On a RoCE link each address takes two, and upper interfaces bring theirs. */
#define ZWK_ROCE_GIDS	128
/* ib_core keeps the first for GIDs that it makes itself, one of each type. */
#define ZWK_DEFAULT_GIDS 2
#define ZWK_NO_VLAN	0xffff

struct zwk_device;

/* What a GID stands for. */
struct zwk_source {
	struct in6_addr address;
	int ifindex;		/* 0 in an empty slot */
	u16 vlan;
	bool isatap;		/* programs see the address in that form */
};

struct zwk_gids {
	struct work_struct work;	/* follows a change */
	seqlock_t lock;			/* guards the rest */
	struct zwk_source slots[ZWK_ROCE_GIDS];
	u32 count;			/* no later slot is in use */

	/* iWARP */
	union ib_gid hardware;

	/* RoCE */
	struct ib_gid_attr *first;	/* ib_core's entry for GID 0 */
	struct zwk_source first_default;	/* what that was made for */
	bool filled;			/* ib_core has entered the first addresses */
};

static inline struct zw_gid zwk_gid_of(const void *raw)
{
	struct zw_gid gid;

	memcpy(&gid, raw, sizeof(gid));
	return gid;
}

static inline struct in6_addr zwk_address_of(struct zw_gid gid)
{
	struct in6_addr address;

	memcpy(&address, &gid, sizeof(address));
	return address;
}

/* Returns false unless slot @index holds an IP address. */
bool zwk_gid_source(struct zwk_device *device, u32 index, struct zwk_source *source);
/* Finds a GID by its address, on this interface if it is on several. */
bool zwk_gid_find(struct zwk_device *device, const struct in6_addr *address, int ifindex,
		  struct zwk_source *source);
/* Finds any GID of an interface. */
bool zwk_gid_on(struct zwk_device *device, int ifindex, struct zwk_source *source);
bool zwk_gids_include(struct zwk_device *device, const struct in6_addr *address);
/* Returns false if the device has no address of this family. */
bool zwk_gids_primary(struct zwk_device *device, bool ipv4,
		      struct in6_addr *address);

/* Checks an address vector, and yields both ends. */
int zwk_resolve_path(struct zwk_device *device, const struct rdma_ah_attr *path,
		     bool multicast, struct zwk_source *local,
		     struct in6_addr *remote);
/* What to add to the log line, if @remote cannot be reached. */
const char *zwk_gid_advice(const struct in6_addr *remote);

#endif
