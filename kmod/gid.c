// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The GID table, which follows the netdev's addresses.
 *
 * Programs default to slot 0, so that is the primary IPv4 address, or else the best
 * there is. Slot 1 is for IPv6. The last holds the hardware address, by which
 * rdma_cm finds an iWARP device on older kernels.
 */
#include <linux/inetdevice.h>
#include <net/addrconf.h>
#include <rdma/ib_addr.h>

#include "device.h"
#include "task.h"

#define HARDWARE	(ZW_GIDS - 1)

struct draft {
	struct in6_addr table[ZW_GIDS];
	u32 count;
};

static void offer(struct draft *draft, const struct in6_addr *address)
{
	u32 i;

	for (i = 0; i < draft->count; i++)
		if (ipv6_addr_equal(&draft->table[i], address))
			return;
	if (draft->count < HARDWARE)
		draft->table[draft->count++] = *address;
}

/* This and offer_ipv6() stop once the draft has @limit addresses. */
static void offer_ipv4(struct draft *draft, struct net_device *netdev, u32 limit)
{
	struct in_device *inet = __in_dev_get_rcu(netdev);
	const struct in_ifaddr *entry;
	struct in6_addr address;

	if (!inet)
		return;
	in_dev_for_each_ifa_rcu(entry, inet) {
		ipv6_addr_set_v4mapped(entry->ifa_local, &address);
		if (draft->count < limit)
			offer(draft, &address);
	}
}

/* The kernel keeps wider scopes first. */
static void offer_ipv6(struct draft *draft, struct net_device *netdev, u32 limit)
{
	struct inet6_dev *inet = __in6_dev_get(netdev);
	const struct inet6_ifaddr *entry;

	if (!inet)
		return;
	read_lock_bh(&inet->lock);
	list_for_each_entry(entry, &inet->addr_list, if_list)
		if (draft->count < limit && !(entry->flags & IFA_F_TEMPORARY) &&
		    READ_ONCE(entry->state) != INET6_IFADDR_STATE_DEAD)
			offer(draft, &entry->addr);
	read_unlock_bh(&inet->lock);
}

static void compose(struct draft *draft, struct zwk_device *device)
{
	union ib_gid *hardware = (union ib_gid *)&draft->table[HARDWARE];
	struct net_device *netdev = device->netdev;

	memset(draft, 0, sizeof(*draft));
	rcu_read_lock();
	offer_ipv4(draft, netdev, 1);
	offer_ipv6(draft, netdev, draft->count + 1);
	offer_ipv4(draft, netdev, HARDWARE);
	offer_ipv6(draft, netdev, HARDWARE);
	rcu_read_unlock();

	memcpy(hardware->raw, netdev->dev_addr,
	       min_t(size_t, netdev->addr_len, sizeof(*hardware)));
	/* ib_core drops a GID of all zeros, and rdma_cm needs slot 0. */
	if (!memchr_inv(hardware, 0, sizeof(*hardware)))
		memcpy(hardware->raw, &device->ib.node_guid, sizeof(__be64));
	if (!draft->count)
		draft->table[0] = draft->table[HARDWARE];
}

/* Returns whether the table has changed. */
static bool update(struct zwk_device *device)
{
	struct zwk_gids *gids = &device->gids;
	struct draft draft;

	compose(&draft, device);
	if (!memcmp(gids->table, draft.table, sizeof(draft.table)))
		return false;
	write_seqlock_bh(&gids->lock);
	memcpy(gids->table, draft.table, sizeof(draft.table));
	gids->addresses = BIT(draft.count) - 1;
	write_sequnlock_bh(&gids->lock);
	return true;
}

static void work(struct work_struct *item)
{
	struct zwk_device *device = container_of(item, struct zwk_device, gids.work);

	/* ib_core then drops and adds every entry, so only for a real change. */
	if (update(device))
		zwk_device_announce(device, IB_EVENT_GID_CHANGE);
	ib_device_put(&device->ib);
}

void zwk_gids_init(struct zwk_device *device)
{
	INIT_WORK(&device->gids.work, work);
	seqlock_init(&device->gids.lock);
	update(device);
}

void zwk_gids_refresh(struct zwk_device *device)
{
	if (!queue_work(zwk_task_queue, &device->gids.work))
		ib_device_put(&device->ib);
}

bool zwk_gid_address(struct zwk_device *device, u32 index,
		     struct in6_addr *address)
{
	struct zwk_gids *gids = &device->gids;
	unsigned int seq;
	bool valid;

	if (index >= ZW_GIDS)
		return false;
	do {
		seq = read_seqbegin(&gids->lock);
		*address = gids->table[index];
		valid = gids->addresses & BIT(index);
	} while (read_seqretry(&gids->lock, seq));
	return valid;
}

int zwk_query_gid(struct ib_device *ibdev, u32 port, int index,
		  union ib_gid *gid)
{
	struct in6_addr address = {};

	zwk_gid_address(zwk_device(ibdev), index, &address);
	memcpy(gid, &address, sizeof(*gid));
	return 0;
}

bool zwk_gids_include(struct zwk_device *device, const struct in6_addr *address)
{
	struct in6_addr ours;
	u32 index;

	for (index = 0; zwk_gid_address(device, index, &ours); index++)
		if (ipv6_addr_equal(&ours, address))
			return true;
	return false;
}

bool zwk_gids_primary(struct zwk_device *device, bool ipv4,
		      struct in6_addr *address)
{
	u32 index;

	for (index = 0; zwk_gid_address(device, index, address); index++)
		if (ipv6_addr_v4mapped(address) == ipv4)
			return true;
	return false;
}

int zwk_resolve_path(struct zwk_device *device, const struct rdma_ah_attr *path,
		     bool multicast, struct in6_addr *local,
		     struct in6_addr *remote)
{
	const struct ib_global_route *route = rdma_ah_read_grh(path);

	memcpy(remote, &route->dgid, sizeof(*remote));
	if (!(rdma_ah_get_ah_flags(path) & IB_AH_GRH) || ipv6_addr_any(remote))
		return zwk_refuse(&device->ib, -EINVAL,
				  "an address vector has no GID: pass a GID index, such as -g 0 or -x 0");
	if (!zwk_gid_address(device, route->sgid_index, local))
		return zwk_refuse(&device->ib, -EINVAL,
				  "GID %u is no IP address: give %s one, or pass another GID index",
				  route->sgid_index, device->netdev->name);
	if (rdma_is_multicast_addr(remote) ? multicast :
	    ipv6_addr_v4mapped(local) == ipv6_addr_v4mapped(remote))
		return 0;
	return zwk_refuse(&device->ib, -EINVAL, "%pI6c cannot be reached from GID %u, %pI6c",
			  remote, route->sgid_index, local);
}

static int address_changed(struct net_device *netdev)
{
	struct zwk_device *device = zwk_device_get(netdev);

	if (device)
		zwk_gids_refresh(device);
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
