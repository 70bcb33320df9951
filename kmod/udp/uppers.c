// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A socket is bound to one interface, and a RoCE link also serves those above its own, such
 * as VLANs. So each of its UDP ports has one more socket for each that has a GID.
 */
#include <net/inet_sock.h>

#include "kmod/device/device.h"
#include "kmod/net/sock.h"
#include "kmod/udp/uppers.h"

/* Guards each device's udp_ports, and their uppers. Joining a group takes RTNL inside it. */
static DEFINE_MUTEX(uppers_lock);

static int interface_of(const struct zwk_udp_rx *rx)
{
	return rx->sock->sk->sk_bound_dev_if;
}

static bool has_socket_on(const struct zwk_udp_rx *base, int ifindex)
{
	const struct zwk_udp_rx *upper;

	list_for_each_entry(upper, &base->uppers, node)
		if (interface_of(upper) == ifindex)
			return true;
	return interface_of(base) == ifindex;
}

static int open_upper(struct zwk_udp_rx *base, int ifindex, u16 port)
{
	struct zwk_owner owner = zwk_owner_of(base->sock);
	struct socket *sock = zwk_device_socket(base->device, SOCK_DGRAM, ifindex, &owner);
	struct zwk_udp_rx *upper;
	int err;

	if (IS_ERR(sock))
		return PTR_ERR(sock);
	err = base->ops->bind ? base->ops->bind(base, sock) : zwk_sock_bind_any(sock, port);
	upper = err ? NULL : kzalloc(sizeof(*upper), GFP_KERNEL_ACCOUNT);
	if (!upper) {
		zwk_sock_close(sock);
		return err ?: -ENOMEM;
	}
	upper->base = base;
	list_add(&upper->node, &base->uppers);
	zwk_udp_rx_start(upper, base->device, sock, base->ops);
	return 0;
}

static void close_upper(struct zwk_udp_rx *upper)
{
	list_del(&upper->node);
	zwk_udp_rx_stop(upper);
	zwk_sock_close(upper->sock);
	kfree(upper);
}

static int follow(struct zwk_udp_rx *base)
{
	u16 port = inet_sk(base->sock->sk)->inet_num;
	struct zwk_device *device = base->device;
	struct zwk_udp_rx *upper, *next;
	struct zwk_source source;
	int failure = 0;

	lockdep_assert_held(&uppers_lock);
	list_for_each_entry_safe(upper, next, &base->uppers, node)
		if (!zwk_gid_on(device, interface_of(upper), &source))
			close_upper(upper);
	for (u32 index = 0; index < READ_ONCE(device->gids.count); index++) {
		int err;

		if (!zwk_gid_source(device, index, &source) || has_socket_on(base, source.ifindex))
			continue;
		err = open_upper(base, source.ifindex, port);
		failure = err ?: failure;
		if (err)
			ibdev_notice_ratelimited(&device->ib,
						 "cannot receive on UDP port %u of %pI6c: %pe\n",
						 port, &source.address, ERR_PTR(err));
	}
	return failure;
}

int zwk_udp_listen(struct zwk_udp_rx *base, struct zwk_device *device, struct socket *sock,
		   const struct zwk_udp_ops *ops, int cpu)
{
	int err;

	base->base = base;
	base->cpu = cpu;
	INIT_LIST_HEAD(&base->uppers);
	zwk_udp_rx_start(base, device, sock, ops);
	mutex_lock(&uppers_lock);
	list_add(&base->node, &device->udp_ports);
	err = follow(base);
	mutex_unlock(&uppers_lock);
	return err;
}

void zwk_udp_unlisten(struct zwk_udp_rx *base)
{
	struct zwk_udp_rx *upper, *next;

	mutex_lock(&uppers_lock);
	list_del(&base->node);
	list_for_each_entry_safe(upper, next, &base->uppers, node)
		close_upper(upper);
	mutex_unlock(&uppers_lock);
	zwk_udp_rx_stop(base);
}

void zwk_udp_follow_gids(struct zwk_device *device)
{
	struct zwk_udp_rx *base;

	mutex_lock(&uppers_lock);
	list_for_each_entry(base, &device->udp_ports, node)
		follow(base);
	mutex_unlock(&uppers_lock);
}
