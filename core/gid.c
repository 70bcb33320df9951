// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Programs default to slot 0, so that is the primary IPv4 address, or else the best there
 * is. Recipes for rxe name slot 1, so it too must reach other hosts: it is the first
 * global IPv6 address, or else repeats slot 0.
 */
#include "gid.h"

/* IPv4 and loopback begin with zeros. */
static bool is_global_ipv6(const struct zw_gid *gid)
{
	return zw_get64(gid->raw) && (zw_get16(gid->raw) & 0xffc0) != 0xfe80;
}

int zw_gid_table_find(const struct zw_gid_table *table, const struct zw_gid *address)
{
	u32 slot;

	for (slot = 0; slot < table->count; slot++)
		if (zw_gid_equal(&table->slots[slot], address))
			return slot;
	return -1;
}

void zw_gid_table_offer(struct zw_gid_table *table, const struct zw_gid *address,
			bool temporary)
{
	struct zw_gid *slots = table->slots;

	if (temporary || zw_gid_table_find(table, address) >= 0)
		return;
	if (!table->count && zw_gid_is_ipv4(address))
		slots[table->count++] = *address;
	if (is_global_ipv6(address) && table->count && zw_gid_equal(&slots[0], &slots[1]))
		slots[1] = *address;
	else if (table->count < ZW_ADDRESS_GIDS)
		slots[table->count++] = *address;
}
