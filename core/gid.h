/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A device's GID table, which holds the addresses of its interface. */
#ifndef ZW_CORE_GID_H
#define ZW_CORE_GID_H

#include "bytes.h"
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

static inline bool zw_gid_is_ipv4(const struct zw_gid *gid)
{
	return !zw_get64(gid->raw) && zw_get32(gid->raw + 8) == 0xffff;
}

static inline bool zw_gid_is_multicast(const struct zw_gid *gid)
{
	return gid->raw[0] == 0xff || (zw_gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

/*
 * Programs default to GID 0, which on a RoCE link has to be link-local. So it has the ISATAP
 * form (RFC 5214), fe80::5efe:a.b.c.d, and stands for that IPv4 address.
 */
#define ZW_LINK_LOCAL	0xfe800000U
#define ZW_ISATAP	0x5efe

static inline bool zw_gid_is_isatap(const struct zw_gid *gid)
{
	return zw_get32(gid->raw) == ZW_LINK_LOCAL && zw_get64(gid->raw + 4) == ZW_ISATAP;
}

/* These two leave any other GID as it is. */
static inline struct zw_gid zw_gid_to_isatap(struct zw_gid gid)
{
	if (zw_gid_is_ipv4(&gid)) {
		zw_put32(gid.raw, ZW_LINK_LOCAL);
		zw_put32(gid.raw + 8, ZW_ISATAP);
	}
	return gid;
}

static inline struct zw_gid zw_gid_from_isatap(struct zw_gid gid)
{
	if (zw_gid_is_isatap(&gid)) {
		zw_put32(gid.raw, 0);
		zw_put32(gid.raw + 8, 0xffff);
	}
	return gid;
}

/* The host offers the IPv4 addresses and then the IPv6 ones, in the kernel's order. */
void zw_gid_table_offer(struct zw_gid_table *table, const struct zw_gid *address,
			bool temporary);
/* The first slot that holds @address, or -1. */
int zw_gid_table_find(const struct zw_gid_table *table, const struct zw_gid *address);

#endif
