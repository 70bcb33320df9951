// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Multicast groups. Each has a socket that has joined its IP group in both
 * families. uverbs detaches a QP before it destroys it.
 */
#include <linux/igmp.h>
#include <net/ipv6.h>
#include <net/sock.h>

#include "kmod/base/params.h"
#include "kmod/net/sock.h"
#include "kmod/qp.h"
#include "kmod/udp/mcast.h"
#include "kmod/udp/uppers.h"

struct group {
	struct list_head node;
	struct zw_gid gid;
	u16 port;
	struct zwk_udp_rx rx;
	struct mutex lock;	/* guards members; delivery takes only this */
	struct xarray members;	/* QPs, by number */
	u32 count;
};

/* Guards each device's list of groups, and their counts. */
static DEFINE_MUTEX(groups_lock);

/*
 * A macvlan and the interface below it each get a copy. The one that counts is the sender's, if
 * that is this device, and otherwise that of the first address on the same VLAN.
 */
static bool is_a_second_copy(struct zwk_udp_rx *rx, const struct zw_gid *sender)
{
	int arrival = rx->sock->sk->sk_bound_dev_if;
	struct in6_addr from = zwk_address_of(*sender);
	struct zwk_source here, other;

	if (list_empty(&rx->base->uppers))
		return false;
	if (zwk_gid_find(rx->device, &from, arrival, &other))
		return other.ifindex != arrival;
	if (!zwk_gid_on(rx->device, arrival, &here))
		return false;
	for (u32 index = ZWK_DEFAULT_GIDS; index < READ_ONCE(rx->device->gids.count); index++)
		if (zwk_gid_source(rx->device, index, &other) && other.vlan == here.vlan &&
		    ipv6_addr_v4mapped(&other.address) == zw_gid_is_ipv4(sender))
			return other.ifindex != arrival;
	return false;
}

static int deliver(struct zwk_udp_rx *rx, const struct zw_datagram *datagram)
{
	struct group *group = container_of(rx->base, struct group, rx);
	unsigned long number;
	struct zwk_qp *qp;

	if (datagram->to.qp_number != ZW_MULTICAST_QP ||
	    memcmp(&datagram->to.gid, &group->gid, sizeof(group->gid)))
		return -ENOENT;
	if (is_a_second_copy(rx, &datagram->source))
		return 0;
	mutex_lock(&group->lock);
	xa_for_each(&group->members, number, qp)
		zwk_udp_rx_deliver(rx, qp, datagram);
	mutex_unlock(&group->lock);
	return 0;
}

/* Succeeds if the netdev has either family. */
static int join(struct socket *sock, const struct zw_gid *gid, int ifindex)
{
	struct ipv6_mreq six = { .ipv6mr_ifindex = ifindex };
	struct zw_gid address = zw_multicast_address(gid, true);
	struct ip_mreqn four = { .imr_ifindex = ifindex };
	int err;

	memcpy(&four.imr_multiaddr, address.raw + 12, sizeof(four.imr_multiaddr));
	address = zw_multicast_address(gid, false);
	memcpy(&six.ipv6mr_multiaddr, &address, sizeof(address));

	/* Otherwise it would get the traffic of every group on this port. */
	zwk_sock_option(sock, SOL_IP, IP_MULTICAST_ALL, 0);
	zwk_sock_option(sock, SOL_IPV6, IPV6_MULTICAST_ALL, 0);
	err = sock->ops->setsockopt(sock, SOL_IP, IP_ADD_MEMBERSHIP,
				    KERNEL_SOCKPTR(&four), sizeof(four));
	return sock->ops->setsockopt(sock, SOL_IPV6, IPV6_ADD_MEMBERSHIP,
				     KERNEL_SOCKPTR(&six), sizeof(six)) ? err : 0;
}

static int bind_and_join(struct zwk_udp_rx *base, struct socket *sock)
{
	struct group *group = container_of(base, struct group, rx);

	sock_set_reuseaddr(sock->sk);
	return zwk_sock_bind_any(sock, group->port) ?:
	       join(sock, &group->gid, sock->sk->sk_bound_dev_if);
}

static const struct zwk_udp_ops group_ops = {
	.deliver = deliver,
	.bind = bind_and_join,
};

static struct group *open_group(struct zwk_device *device, const void *gid)
{
	int ifindex = device->netdev->ifindex;
	u16 port = zwk_param_ports().last;
	struct group *group;
	struct socket *sock;
	int err;

	err = zwk_device_charge(&device->ib, &device->group_count, ZW_MAX_GROUPS,
				"multicast groups", false);
	if (err)
		return ERR_PTR(err);
	err = -ENOMEM;
	group = kzalloc(sizeof(*group), GFP_KERNEL_ACCOUNT);
	if (!group)
		goto uncharge;
	memcpy(&group->gid, gid, sizeof(group->gid));
	sock = zwk_device_socket(device, SOCK_DGRAM, ifindex, &zwk_kernel_owner);
	err = PTR_ERR_OR_ZERO(sock);
	if (err)
		goto free;
	group->port = port;
	err = bind_and_join(&group->rx, sock);
	if (err)
		goto release;

	mutex_init(&group->lock);
	xa_init_flags(&group->members, XA_FLAGS_ACCOUNT);
	zwk_udp_listen(&group->rx, device, sock, &group_ops, WORK_CPU_UNBOUND);
	list_add(&group->node, &device->groups);
	return group;

release:
	zwk_sock_close(sock);
free:
	kfree(group);
uncharge:
	atomic_dec(&device->group_count);
	return zwk_refuse(&device->ib, ERR_PTR(err),
			  "cannot join %pI6c on UDP port %u: %pe", gid, port,
			  ERR_PTR(err));
}

static void close_if_empty(struct group *group)
{
	if (group->count)
		return;
	list_del(&group->node);
	zwk_udp_unlisten(&group->rx);
	zwk_sock_close(group->rx.sock);
	atomic_dec(&group->rx.device->group_count);
	kfree(group);
}

static struct group *find(struct zwk_device *device, const union ib_gid *gid)
{
	struct group *group;

	lockdep_assert_held(&groups_lock);
	list_for_each_entry(group, &device->groups, node)
		if (!memcmp(&group->gid, gid, sizeof(*gid)))
			return group;
	return NULL;
}

static int add_member(struct group *group, struct zwk_qp *qp)
{
	int err;

	if (group->count == ZW_MAX_MEMBERS)
		return zwk_refuse(qp->ib->device, -ENOMEM,
				  "a multicast group has at most %d QPs",
				  ZW_MAX_MEMBERS);
	mutex_lock(&group->lock);
	err = xa_insert(&group->members, qp->ib->qp_num, qp, GFP_KERNEL);
	mutex_unlock(&group->lock);
	if (!err)
		group->count++;
	close_if_empty(group);
	/* uverbs counts a GID with another LID as new, and would detach it twice. */
	return err;
}

int zwk_attach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid)
{
	struct zwk_qp *qp = zwk_qp(ibqp);
	struct group *group;
	int err;

	mutex_lock(&groups_lock);
	group = find(qp->device, gid) ?: open_group(qp->device, gid);
	err = IS_ERR(group) ? PTR_ERR(group) : add_member(group, qp);
	mutex_unlock(&groups_lock);
	return err;
}

int zwk_detach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid)
{
	struct group *group;
	void *member = NULL;

	mutex_lock(&groups_lock);
	group = find(zwk_device(ibqp->device), gid);
	if (group) {
		mutex_lock(&group->lock);
		member = xa_erase(&group->members, ibqp->qp_num);
		mutex_unlock(&group->lock);
	}
	if (member) {
		group->count--;
		close_if_empty(group);
	}
	mutex_unlock(&groups_lock);
	return member ? 0 : -EINVAL;
}
