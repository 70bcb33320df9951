/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A device's GID table, which holds the addresses of its interface. */
#ifndef ZW_CORE_GID_H
#define ZW_CORE_GID_H

#include "caps.h"
#include "work.h"

/* The module needs the last slot for the hardware address. */
#define ZW_ADDRESS_GIDS	(ZW_GIDS - 1)

/* It starts as zeros. */
struct zw_gid_table {
	struct zw_gid slots[ZW_ADDRESS_GIDS];
	u32 count;
};

static inline bool zw_gid_equal(const struct zw_gid *one, const struct zw_gid *other)
{
	return !memcmp(one, other, sizeof(*one));
}

bool zw_gid_is_ipv4(const struct zw_gid *gid);
bool zw_gid_is_multicast(const struct zw_gid *gid);
/* The host offers the IPv4 addresses and then the IPv6 ones, in the kernel's order. */
void zw_gid_table_offer(struct zw_gid_table *table, const struct zw_gid *address,
			bool temporary);
/* The first slot that holds @address, or -1. */
int zw_gid_table_find(const struct zw_gid_table *table, const struct zw_gid *address);

#endif
