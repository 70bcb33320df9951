// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Makes a device on a netdev, follows that, and frees the device. */
#include <linux/delay.h>
#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <linux/pci.h>
#include <net/addrconf.h>
#include <rdma/iw_cm.h>
#include <rdma/rdma_netlink.h>

#include "kmod/base/compat.h"
#include "kmod/cm/gsi.h"
#include "kmod/cm/qpn_port.h"
#include "kmod/device/device.h"
#include "kmod/device/iwarp_gid.h"
#include "kmod/verbs/link.h"
#include "kmod/verbs/ops.h"
#include "kmod/verbs/removal.h"

#define LATE_PD_TIME	(10 * HZ)

/* Some ULPs take any parent for a PCI device. */
static struct device *card_of(struct net_device *netdev)
{
	struct device *parent = netdev->dev.parent;

	while (parent && !dev_is_pci(parent))
		parent = parent->parent;
	return parent;
}

static void describe(struct zwk_device *device)
{
	struct net_device *netdev = device->netdev;
	struct ib_device *ibdev = &device->ib;
	u8 mac[ETH_ALEN];

	if (netdev->addr_len == ETH_ALEN && !is_zero_ether_addr(netdev->dev_addr))
		ether_addr_copy(mac, netdev->dev_addr);
	else
		eth_random_addr(mac);
	addrconf_addr_eui48((u8 *)&ibdev->node_guid, mac);
	snprintf(ibdev->node_desc, sizeof(ibdev->node_desc), "zwarp software %s",
		 device->roce ? "RoCE" : "iWARP");
	ibdev->uverbs_cmd_mask |= BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
	ibdev->phys_port_cnt = 1;
	ibdev->num_comp_vectors = num_possible_cpus();
	if (device->roce) {
		ibdev->node_type = RDMA_NODE_IB_CA;
		/* The card cannot go before its netdev, which we hold. */
		ibdev->dev.parent = card_of(netdev);
		/* udev would otherwise rename it after the card. */
		ib_mark_name_assigned_by_user(ibdev);
	} else {
		ibdev->node_type = RDMA_NODE_RNIC;
		strscpy(ibdev->iw_ifname, netdev->name, sizeof(ibdev->iw_ifname));
		ibdev->iw_driver_flags = IW_F_NO_PORT_MAP;
	}
}

static void serve_uppers(struct work_struct *item)
{
	struct zwk_device *device = container_of(item, struct zwk_device, gids.work);

	zwk_ports_follow_gids(device);
	zwk_udp_follow_gids(device);
}

/* A program can still reach the limits that the device reports. With nothing, these are -1. */
static void make_room_for_qp1(struct zwk_device *device)
{
	atomic_dec(&device->pds);
	atomic_dec(&device->mrs);
	atomic_dec(&device->cqs);
	atomic_dec(&device->qps);
}

/* RDS frees its regions and then its PD from a worker, after it has let the device go. */
static void await_last_pd(struct zwk_device *device)
{
	unsigned long deadline = jiffies + LATE_PD_TIME;

	while (atomic_read(&device->pds) + device->roce > 0 && time_before(jiffies, deadline))
		msleep(20);
}

static void dealloc_driver(struct ib_device *ibdev)
{
	struct zwk_device *device = zwk_device(ibdev);

	zwk_device_unlist(device);
	await_last_pd(device);
	zwk_await_rdma_cm();
	cancel_work_sync(&device->gids.work);
	zwk_gsi_close(device);
	cancel_delayed_work_sync(&device->outage);
	WARN_ON(!xa_empty(&device->regions));
	free_percpu(device->counters);
	dev_put(device->netdev);
}

static const struct ib_device_ops link_device_ops = {
	.dealloc_driver = dealloc_driver,
};

static int register_device(const char *name, struct net_device *netdev, bool roce)
{
	struct zwk_device *device = ib_alloc_device(zwk_device, ib);
	int err = -ENOMEM;

	if (!device)
		return err;
	dev_hold(netdev);
	device->roce = roce;
	device->netdev = netdev;
	device->net = dev_net(netdev);
	device->active = zwk_netdev_is_active(netdev);
	xa_init_flags(&device->regions, XA_FLAGS_ACCOUNT);
	INIT_LIST_HEAD(&device->udp_ports);
	INIT_LIST_HEAD(&device->groups);
	INIT_DELAYED_WORK(&device->outage, zwk_outage_work);
	describe(device);
	seqlock_init(&device->gids.lock);
	if (roce) {
		INIT_WORK(&device->gids.work, serve_uppers);
		make_room_for_qp1(device);
	} else {
		zwk_iwarp_gids_init(device);
	}
	zwk_ops_set(device);
	ib_set_device_ops(&device->ib, &link_device_ops);
	zwk_device_list(device);

	device->counters = alloc_percpu(struct zwk_counters);
	if (device->counters)
		err = ib_device_set_netdev(&device->ib, netdev, ZWK_PORT);
	/* ib_core makes QP1 during the registration, and would go on without it. */
	if (!err && roce)
		err = zwk_gsi_open(device);
	if (!err)
		err = ib_register_device(&device->ib, name, NULL);
	if (err)
		ib_dealloc_device(&device->ib);
	return err;
}

/* Drops the reference. */
static void follow_addresses(struct zwk_device *device)
{
	if (device->roce)
		ib_device_put(&device->ib);
	else
		zwk_iwarp_gids_refresh(device);
}

int zwk_link_add(const char *name, struct net_device *netdev, bool roce)
{
	static DEFINE_MUTEX(adding);	/* keeps it to one device of a kind on a netdev */
	struct zwk_device *device;
	int err;

	/* ib_core gives no other a GID. */
	if (roce && netdev->type != ARPHRD_ETHER) {
		pr_err("%s is not Ethernet, and cannot have a RoCE link. Make an iWARP one, with \"type zwarp\" or netdev=%s\n",
		       netdev->name, netdev->name);
		return -EOPNOTSUPP;
	}
	mutex_lock(&adding);
	device = zwk_device_get(netdev, roce);
	if (device) {
		err = zwk_refuse(&device->ib, -EEXIST, "already serves %s",
				 netdev->name);
	} else {
		err = register_device(name, netdev, roce);
		device = zwk_device_get(netdev, roce);
		if (device)
			WRITE_ONCE(device->enabler, 0);
	}
	mutex_unlock(&adding);
	/* An address may have changed while nobody could find the device. */
	if (device)
		follow_addresses(device);
	return err;
}

static void announce(struct zwk_device *device, enum ib_event_type type)
{
	struct ib_event event = {
		.device = &device->ib,
		.element.port_num = ZWK_PORT,
		.event = type,
	};

	ib_dispatch_event(&event);
}

static void follow_netdev(struct net_device *netdev, bool roce, unsigned long event)
{
	struct zwk_device *device = zwk_device_get(netdev, roce);

	if (!device)
		return;
	if (event == NETDEV_UNREGISTER) {
		ib_unregister_device_queued(&device->ib);
	} else if (device->active != zwk_netdev_is_active(netdev)) {
		device->active = !device->active;
		announce(device, device->active ? IB_EVENT_PORT_ACTIVE : IB_EVENT_PORT_ERR);
		zwk_outage_review(device);
	}
	follow_addresses(device);
}

static int netdev_event(struct notifier_block *block, unsigned long event,
			void *info)
{
	struct net_device *netdev = netdev_notifier_info_to_dev(info);

	follow_netdev(netdev, false, event);
	follow_netdev(netdev, true, event);
	if (event == NETDEV_DOWN)
		zwk_outage_above(netdev);
	return NOTIFY_DONE;
}

static struct notifier_block netdev_notifier = {
	.notifier_call = netdev_event,
};

static int add_iwarp(const char *name, struct net_device *netdev)
{
	return zwk_link_add(name, netdev, false);
}

static int add_roce(const char *name, struct net_device *netdev)
{
	return zwk_link_add(name, netdev, true);
}

static struct rdma_link_ops iwarp_link_ops = {
	.type = "zwarp",
	.newlink = add_iwarp,
};

static struct rdma_link_ops roce_link_ops = {
	.type = "zwarp_roce",
	.newlink = add_roce,
};

int zwk_links_init(void)
{
	int err = zwk_removal_init();

	if (err)
		return err;
	err = register_netdevice_notifier(&netdev_notifier);
	if (err)
		goto end_removal;
	err = zwk_gid_notifiers_init();
	if (err)
		goto end_notifier;
	rdma_link_register(&iwarp_link_ops);
	rdma_link_register(&roce_link_ops);
	return 0;

end_notifier:
	unregister_netdevice_notifier(&netdev_notifier);
end_removal:
	zwk_removal_exit();
	return err;
}

void zwk_links_exit(void)
{
	rdma_link_unregister(&roce_link_ops);
	rdma_link_unregister(&iwarp_link_ops);
	ib_unregister_driver(ZWK_DRIVER_ID);
	zwk_gid_notifiers_exit();
	unregister_netdevice_notifier(&netdev_notifier);
	zwk_removal_exit();
}
