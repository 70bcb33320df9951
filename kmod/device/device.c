// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Finding a device, and what the making of every kind of object on it has in common. */
#include <linux/random.h>

#include "kmod/device/device.h"
#include "kmod/net/sock.h"

/* ib_core finds only one device for each netdev. */
static LIST_HEAD(devices);
static DEFINE_SPINLOCK(devices_lock);

int zwk_device_charge(struct ib_device *ibdev, atomic_t *count, int limit,
		      const char *what, bool kernel)
{
	if (atomic_inc_return(count) <= limit || kernel)
		return 0;
	atomic_dec(count);
	return zwk_refuse(ibdev, -ENOMEM, "already has %d %s", limit, what);
}

int zwk_check_udata(struct ib_device *ibdev, struct ib_udata *udata,
		    size_t known)
{
	if (udata && udata->inlen > known &&
	    !ib_is_udata_cleared(udata, known, udata->inlen - known))
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "the provider needs a newer module");
	return 0;
}

int zwk_respond(struct ib_udata *udata, void *resp, size_t size)
{
	if (!udata)
		return 0;
	if (udata->outlen < size)
		return -EINVAL;
	return ib_copy_to_udata(udata, resp, size);
}

int zwk_reserve_random(struct xarray *table, u32 *index)
{
	int err;

	do {
		*index = 2 + get_random_u32_below(0xffffff - 2);
		err = xa_insert(table, *index, NULL, GFP_KERNEL_ACCOUNT);
	} while (err == -EBUSY);
	return err;
}

void zwk_device_list(struct zwk_device *device)
{
	spin_lock(&devices_lock);
	list_add_tail_rcu(&device->node, &devices);
	spin_unlock(&devices_lock);
}

/* ib_core frees it after a grace period. */
void zwk_device_unlist(struct zwk_device *device)
{
	spin_lock(&devices_lock);
	list_del_rcu(&device->node);
	spin_unlock(&devices_lock);
}

struct zwk_device *zwk_device_get(const struct net_device *netdev, bool roce)
{
	struct zwk_device *device, *found = NULL;

	rcu_read_lock();
	list_for_each_entry_rcu(device, &devices, node) {
		if (device->netdev == netdev && device->roce == roce &&
		    ib_device_try_get(&device->ib)) {
			found = device;
			break;
		}
	}
	rcu_read_unlock();
	return found;
}

bool zwk_has_roce_link(const struct net *net)
{
	struct zwk_device *device;
	bool found = false;

	rcu_read_lock();
	list_for_each_entry_rcu(device, &devices, node)
		found |= device->roce && net_eq(device->net, net);
	rcu_read_unlock();
	return found;
}

void zwk_devices_remove_in(const struct net *net)
{
	struct zwk_device *device;

	rcu_read_lock();
	list_for_each_entry_rcu(device, &devices, node) {
		if (net_eq(device->net, net) && ib_device_try_get(&device->ib)) {
			ib_unregister_device_queued(&device->ib);
			ib_device_put(&device->ib);
		}
	}
	rcu_read_unlock();
}

struct socket *zwk_device_socket(struct zwk_device *device, int type, int ifindex,
				 const struct zwk_owner *owner)
{
	struct socket *sock;
	bool held;

	/* The netdev may have moved, and its namespace may be on its way out. */
	rcu_read_lock();
	held = net_eq(dev_net(device->netdev), device->net) &&
	       maybe_get_net(device->net);
	rcu_read_unlock();
	if (!held)
		return ERR_PTR(-ENODEV);
	sock = zwk_sock_open(device->net, type, ifindex, owner);
	put_net(device->net);
	return sock;
}
