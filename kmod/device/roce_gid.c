// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A RoCE link's GID table is ib_core's, and this keeps a copy.
 *
 * ib_core makes GID 0 from the hardware address, which reaches nothing across a router or
 * without IPv6. So once there is an IPv4 address, that entry is overwritten with its ISATAP
 * form. ib_core resolves no route for a link-local GID of RoCE v1, and finds its default
 * entries by their type and interface alone.
 */
#include <net/ipv6.h>
#include <rdma/ib_cache.h>

#include "kmod/base/pools.h"
#include "kmod/device/device.h"
#include "kmod/device/roce_gid.h"

/* The first on GID 0's own interface, or else the first of all. */
static const struct zwk_source *best_ipv4(const struct zwk_gids *gids)
{
	const struct zwk_source *best = NULL;

	for (u32 index = ZWK_DEFAULT_GIDS; index < gids->count; index++) {
		const struct zwk_source *each = &gids->slots[index];

		if (!ipv6_addr_v4mapped(&each->address))
			continue;
		if (each->ifindex == gids->first_default.ifindex)
			return each;
		best = best ?: each;
	}
	return best;
}

static void choose_first(struct zwk_gids *gids)
{
	/* Not before, or ib_core would enter the interface's link-local address a second time. */
	const struct zwk_source *ipv4 = gids->filled ? best_ipv4(gids) : NULL;
	struct zw_gid shown;
	__be64 interface_id;

	if (!gids->first)
		return;
	gids->slots[0] = ipv4 ? *ipv4 : gids->first_default;
	gids->slots[0].isatap = ipv4;
	shown = zw_gid_to_isatap(zwk_gid_of(&gids->slots[0].address));
	memcpy(&interface_id, shown.raw + sizeof(interface_id), sizeof(interface_id));
	/* The other half is the same, so no reader sees a mixture. */
	WRITE_ONCE(gids->first->gid.global.interface_id, interface_id);
}

static void store(const struct ib_gid_attr *attr, const struct zwk_source *source)
{
	struct zwk_gids *gids = &zwk_device(attr->device)->gids;

	write_seqlock_bh(&gids->lock);
	gids->slots[attr->index] = *source;
	WRITE_ONCE(gids->count, max_t(u32, gids->count, attr->index + 1));
	if (!attr->index) {
		gids->first = source->ifindex ? (struct ib_gid_attr *)attr : NULL;
		gids->first_default = *source;
	}
	choose_first(gids);
	write_sequnlock_bh(&gids->lock);
	queue_work(zwk_cm_wq, &gids->work);
}

/* rdma_cm takes the first device that has an address, so none may claim what it cannot serve. */
static int check_upper(struct zwk_device *device, const struct net_device *netdev)
{
	struct zwk_device *other;

	if (!net_eq(dev_net(netdev), device->net))
		return zwk_refuse(&device->ib, -EXDEV,
				  "%s is in another network namespace, and needs a link of its own",
				  netdev->name);
	other = netdev == device->netdev ? NULL : zwk_device_get(netdev, true);
	if (!other)
		return 0;
	ib_device_put(&other->ib);
	return -EEXIST;
}

int zwk_add_gid(const struct ib_gid_attr *attr, void **context)
{
	/* It is held until the entry has been deleted. */
	const struct net_device *netdev = rcu_dereference_protected(attr->ndev, true);
	struct zwk_source source = {
		.address = zwk_address_of(zwk_gid_of(&attr->gid)),
		.ifindex = netdev->ifindex,
	};
	int err = check_upper(zwk_device(attr->device), netdev) ?:
		  rdma_read_gid_l2_fields(attr, &source.vlan, NULL);

	if (!err)
		store(attr, &source);
	return err;
}

int zwk_del_gid(const struct ib_gid_attr *attr, void **context)
{
	store(attr, &(struct zwk_source) {});
	return 0;
}

void zwk_roce_gids_filled(struct zwk_device *device)
{
	struct zwk_gids *gids = &device->gids;

	write_seqlock_bh(&gids->lock);
	gids->filled = true;
	choose_first(gids);
	write_sequnlock_bh(&gids->lock);
}
