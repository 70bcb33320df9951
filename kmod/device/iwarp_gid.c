// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * An iWARP link's GID table, which follows the netdev's addresses.
 *
 * The last slot holds the hardware address, by which rdma_cm finds an iWARP device on
 * older kernels.
 */
#include <linux/inetdevice.h>
#include <net/addrconf.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>

#include "kmod/base/pools.h"
#include "kmod/device/device.h"
#include "kmod/device/iwarp_gid.h"

#define CACHE_TIME	HZ

static void offer_ipv4(struct zw_gid_table *table, struct net_device *netdev)
{
	struct in_device *inet = __in_dev_get_rcu(netdev);
	const struct in_ifaddr *entry;
	struct in6_addr address;

	if (!inet)
		return;
	in_dev_for_each_ifa_rcu(entry, inet) {
		ipv6_addr_set_v4mapped(entry->ifa_local, &address);
		zw_gid_table_offer(table, (const void *)&address, false);
	}
}

static void offer_ipv6(struct zw_gid_table *table, struct net_device *netdev)
{
	struct inet6_dev *inet = __in6_dev_get(netdev);
	const struct inet6_ifaddr *entry;

	if (!inet)
		return;
	read_lock_bh(&inet->lock);
	list_for_each_entry(entry, &inet->addr_list, if_list)
		if (READ_ONCE(entry->state) != INET6_IFADDR_STATE_DEAD)
			zw_gid_table_offer(table, (const void *)&entry->addr,
					   entry->flags & IFA_F_TEMPORARY);
	read_unlock_bh(&inet->lock);
}

static union ib_gid hardware_gid(const struct zwk_device *device)
{
	const struct net_device *netdev = device->netdev;
	union ib_gid gid = {};

	memcpy(gid.raw, netdev->dev_addr, min_t(size_t, netdev->addr_len, sizeof(gid)));
	/* ib_core drops a GID of all zeros. */
	if (!memchr_inv(&gid, 0, sizeof(gid)))
		memcpy(gid.raw, &device->ib.node_guid, sizeof(__be64));
	return gid;
}

static bool holds(const struct zwk_gids *gids, const struct zw_gid_table *table)
{
	for (u32 slot = 0; slot < table->count; slot++)
		if (memcmp(&gids->slots[slot].address, &table->slots[slot], sizeof(struct zw_gid)))
			return false;
	return gids->count == table->count;
}

/* Returns whether the table has changed. */
static bool update(struct zwk_device *device)
{
	union ib_gid hardware = hardware_gid(device);
	struct zwk_gids *gids = &device->gids;
	struct zw_gid_table table = {};

	rcu_read_lock();
	offer_ipv4(&table, device->netdev);
	offer_ipv6(&table, device->netdev);
	rcu_read_unlock();
	if (holds(gids, &table) && !memcmp(&gids->hardware, &hardware, sizeof(hardware)))
		return false;
	write_seqlock_bh(&gids->lock);
	for (u32 slot = 0; slot < ZW_ADDRESS_GIDS; slot++)
		gids->slots[slot] = (struct zwk_source) {
			.address = zwk_address_of(table.slots[slot]),
			.ifindex = slot < table.count ? device->netdev->ifindex : 0,
			.vlan = ZWK_NO_VLAN,
		};
	WRITE_ONCE(gids->count, table.count);
	gids->hardware = hardware;
	write_sequnlock_bh(&gids->lock);
	return true;
}

static bool is_cached(struct zwk_device *device)
{
	union ib_gid ours, cached;
	int index;

	for (index = 0; index < ZW_GIDS; index++) {
		zwk_query_gid(&device->ib, ZWK_PORT, index, &ours);
		if (rdma_query_gid(&device->ib, ZWK_PORT, index, &cached))
			memset(&cached, 0, sizeof(cached));
		if (memcmp(&ours, &cached, sizeof(ours)))
			return false;
	}
	return true;
}

/* ib_core reloads its cache in a worker, but passes the event on only for RoCE. */
static void announce_change(struct zwk_device *device)
{
	struct ib_event event = {
		.device = &device->ib,
		.element.port_num = ZWK_PORT,
		.event = IB_EVENT_GID_CHANGE,
	};
	unsigned long deadline = jiffies + CACHE_TIME;
	struct ib_event_handler *handler;

	ib_dispatch_event(&event);
	while (!is_cached(device) && time_before(jiffies, deadline) &&
	       device->netdev->reg_state == NETREG_REGISTERED)
		schedule_timeout_uninterruptible(1);
	down_read(&device->ib.event_handler_rwsem);
	list_for_each_entry(handler, &device->ib.event_handler_list, list)
		handler->handler(handler, &event);
	up_read(&device->ib.event_handler_rwsem);
}

static void work(struct work_struct *item)
{
	struct zwk_device *device = container_of(item, struct zwk_device, gids.work);

	/* ib_core then drops and adds every entry, so only for a real change. */
	if (update(device))
		announce_change(device);
	ib_device_put(&device->ib);
}

void zwk_iwarp_gids_init(struct zwk_device *device)
{
	INIT_WORK(&device->gids.work, work);
	update(device);
}

void zwk_iwarp_gids_refresh(struct zwk_device *device)
{
	if (!queue_work(zwk_cm_wq, &device->gids.work))
		ib_device_put(&device->ib);
}

int zwk_query_gid(struct ib_device *ibdev, u32 port, int index,
		  union ib_gid *gid)
{
	struct zwk_gids *gids = &zwk_device(ibdev)->gids;

	read_seqlock_excl_bh(&gids->lock);
	/* rdma_cm needs something in slot 0. */
	if (index >= ZW_ADDRESS_GIDS || (!index && !gids->count))
		*gid = gids->hardware;
	else
		memcpy(gid, &gids->slots[index].address, sizeof(*gid));
	read_sequnlock_excl_bh(&gids->lock);
	return 0;
}

static int address_changed(struct net_device *netdev)
{
	struct zwk_device *device = zwk_device_get(netdev, false);

	if (device)
		zwk_iwarp_gids_refresh(device);
	return NOTIFY_DONE;
}

static int ipv4_event(struct notifier_block *block, unsigned long event, void *info)
{
	return address_changed(((struct in_ifaddr *)info)->ifa_dev->dev);
}

static int ipv6_event(struct notifier_block *block, unsigned long event, void *info)
{
	return address_changed(((struct inet6_ifaddr *)info)->idev->dev);
}

static struct notifier_block ipv4_notifier = { .notifier_call = ipv4_event };
static struct notifier_block ipv6_notifier = { .notifier_call = ipv6_event };

int zwk_gid_notifiers_init(void)
{
	int err = register_inetaddr_notifier(&ipv4_notifier);

	if (err)
		return err;
	err = register_inet6addr_notifier(&ipv6_notifier);
	if (err)
		unregister_inetaddr_notifier(&ipv4_notifier);
	return err;
}

void zwk_gid_notifiers_exit(void)
{
	unregister_inet6addr_notifier(&ipv6_notifier);
	unregister_inetaddr_notifier(&ipv4_notifier);
}
