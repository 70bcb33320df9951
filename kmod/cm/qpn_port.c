// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A QP's number names a port, which is bound for as long as the QP exists. A TCP
 * port listens only while one of its QPs waits for its peer. It serves all users, since
 * each connection has a socket of its own; a UDP port is its owner's.
 *
 * A UDP port's QPs share its socket and its worker, so an owner gets a port for each CPU.
 * One QP still has one socket, which keeps its datagrams in order and admits no other.
 */
#include <net/l3mdev.h>
#include <net/sock.h>

#include "kmod/base/params.h"
#include "kmod/base/pools.h"
#include "kmod/cm/direct.h"
#include "kmod/cm/passive.h"
#include "kmod/cm/qpn_port.h"
#include "kmod/device/device.h"
#include "kmod/net/sock.h"

#define OPEN_TRIES	8
/* The rest of the range is kept for owners that have no UDP port yet. */
#define SPREAD_DIVISOR	4

/* Guards this list, and each port's users. */
static DEFINE_MUTEX(ports_lock);
static LIST_HEAD(ports);

static bool is_ours(const struct net *net, int type, u16 number)
{
	struct zwk_port *port;

	list_for_each_entry(port, &ports, node)
		if (port->number == number && port->sock->type == type &&
		    net_eq(sock_net(port->sock->sk), net))
			return true;
	return false;
}

/*
 * Listening beside its own earlier connections takes SO_REUSEADDR. On a socket that
 * does not listen, that would let anyone bind the port.
 */
static void set_shared(struct zwk_port *port, bool shared)
{
	lock_sock(port->sock->sk);
	port->sock->sk->sk_reuse = shared ? SK_CAN_REUSE : SK_NO_REUSE;
	release_sock(port->sock->sk);
}

static int bind_free_port(struct zwk_port *port, bool shared)
{
	u32 count = port->range.last - port->range.first;
	u32 i, start = get_random_u32_below(count);
	int err = -EADDRINUSE;

	set_shared(port, shared);
	for (i = 0; i < count && err == -EADDRINUSE; i++) {
		port->number = zw_port_to_try(port->range, start, i);
		if (!is_ours(port->device->net, port->sock->type, port->number))
			err = zwk_sock_bind_any(port->sock, port->number);
	}
	set_shared(port, false);
	return err;
}

static void stop_listening(struct zwk_port *port)
{
	if (!port->listener)
		return;
	zwk_listener_stop(port->listener);
	port->listener = NULL;
	set_shared(port, false);
	/* The socket stays bound. */
	kernel_sock_shutdown(port->sock, SHUT_RD);
}

static void close_if_unneeded(struct work_struct *item)
{
	struct zwk_port *port = container_of(item, struct zwk_port, closer);

	mutex_lock(&port->lock);
	if (!atomic_read(&port->waiting))
		stop_listening(port);
	mutex_unlock(&port->lock);
}

static struct zwk_port *alloc_port(struct zwk_device *device, struct zw_ports range)
{
	struct zwk_port *port = kzalloc(sizeof(*port), GFP_KERNEL_ACCOUNT);

	if (!port)
		return NULL;
	port->device = device;
	port->range = range;
	mutex_init(&port->lock);
	INIT_LIST_HEAD(&port->uppers);
	INIT_WORK(&port->closer, close_if_unneeded);
	return port;
}

static void free_port(struct zwk_port *port)
{
	struct zwk_port *upper, *next;

	list_for_each_entry_safe(upper, next, &port->uppers, node)
		free_port(upper);
	cancel_work_sync(&port->closer);
	stop_listening(port);
	if (!IS_ERR_OR_NULL(port->sock))
		zwk_sock_close(port->sock);
	kfree(port);
}

/* @port itself, or one of its uppers. */
static struct zwk_port *port_on(struct zwk_port *port, int ifindex)
{
	struct zwk_port *upper;
	struct socket *sock;
	int err;

	lockdep_assert_held(&port->lock);
	if (ifindex == port->sock->sk->sk_bound_dev_if)
		return port;
	list_for_each_entry(upper, &port->uppers, node)
		if (upper->sock->sk->sk_bound_dev_if == ifindex)
			return upper;
	sock = zwk_device_socket(port->device, SOCK_STREAM, ifindex, &zwk_kernel_owner);
	if (IS_ERR(sock))
		return ERR_CAST(sock);
	/* Our own closed connections may still hold the number there. */
	sock_set_reuseaddr(sock->sk);
	err = zwk_sock_bind_any(sock, port->number);
	upper = err ? NULL : alloc_port(port->device, port->range);
	if (!upper) {
		zwk_sock_close(sock);
		return ERR_PTR(err ?: -ENOMEM);
	}
	upper->sock = sock;
	upper->number = port->number;
	set_shared(upper, false);
	list_add(&upper->node, &port->uppers);
	return upper;
}

/* Otherwise anyone could take a QP's port there, and its peer's calls with it. */
static int bind_uppers(struct zwk_port *port)
{
	struct zwk_source source;
	int err = 0;

	mutex_lock(&port->lock);
	for (u32 index = 0; index < READ_ONCE(port->device->gids.count); index++)
		if (zwk_gid_source(port->device, index, &source))
			err = PTR_ERR_OR_ZERO(port_on(port, source.ifindex)) ?: err;
	mutex_unlock(&port->lock);
	return err;
}

/* One on which a QP still waits is left for the next time. */
static void close_unserved_uppers(struct zwk_port *port)
{
	struct zwk_port *upper, *next;
	struct zwk_source source;
	LIST_HEAD(unserved);

	mutex_lock(&port->lock);
	list_for_each_entry_safe(upper, next, &port->uppers, node)
		if (!atomic_read(&upper->waiting) &&
		    !zwk_gid_on(port->device, upper->sock->sk->sk_bound_dev_if, &source))
			list_move(&upper->node, &unserved);
	mutex_unlock(&port->lock);
	/* For zwk_port_unlisten(). */
	if (!list_empty(&unserved))
		synchronize_net();
	list_for_each_entry_safe(upper, next, &unserved, node)
		free_port(upper);
}

static int open_tcp(struct zwk_port *port)
{
	struct zwk_device *device = port->device;
	int err;

	port->sock = zwk_device_socket(device, SOCK_STREAM, device->netdev->ifindex,
				       &zwk_kernel_owner);
	err = PTR_ERR_OR_ZERO(port->sock) ?: bind_free_port(port, false);
	/* In a narrow range, our own closed connections may still hold every port. */
	if (err == -EADDRINUSE)
		err = bind_free_port(port, true);
	return err ?: bind_uppers(port);
}

static int open_udp(struct zwk_port *port, const struct zwk_owner *owner, int cpu)
{
	struct zwk_device *device = port->device;

	port->ud.range = port->range;
	port->sock = zwk_device_socket(device, SOCK_DGRAM, device->netdev->ifindex, owner);
	return PTR_ERR_OR_ZERO(port->sock) ?: bind_free_port(port, false) ?:
	       zwk_ud_port_start(&port->ud, device, port->sock, NULL, cpu);
}

static struct zwk_port *open_port(struct zwk_device *device, int type,
				  struct zw_ports range, const struct zwk_owner *owner, int cpu)
{
	struct zwk_port *port = alloc_port(device, range);
	int err;

	if (!port)
		return ERR_PTR(-ENOMEM);
	port->vrf = l3mdev_master_ifindex(device->netdev);
	err = type == SOCK_STREAM ? open_tcp(port) : open_udp(port, owner, cpu);
	if (err) {
		free_port(port);
		return ERR_PTR(err);
	}
	list_add(&port->node, &ports);
	return port;
}

static bool has_room_for(const struct zwk_port *port, const struct zwk_device *device, int type,
			 struct zw_ports range, const struct zwk_owner *owner)
{
	return port->device == device && port->sock->type == type &&
	       port->vrf == l3mdev_master_ifindex(device->netdev) &&
	       !memcmp(&port->range, &range, sizeof(range)) &&
	       port->users < zw_port_capacity(range, port->number) &&
	       (type == SOCK_STREAM || zwk_owner_is_like(owner, port->sock));
}

/* Of the ports with room, the emptiest; one for @cpu if there is any. Counts those in *@alike. */
static struct zwk_port *find(const struct zwk_device *device, int type, struct zw_ports range,
			     const struct zwk_owner *owner, int cpu, u32 *alike)
{
	struct zwk_port *port, *best = NULL;

	lockdep_assert_held(&ports_lock);
	*alike = 0;
	list_for_each_entry(port, &ports, node) {
		if (!has_room_for(port, device, type, range, owner))
			continue;
		if (type == SOCK_STREAM)
			return port;
		if (port->ud.rx.cpu != cpu)
			best = best ?: port;
		else if (!(*alike)++ || port->users < best->users)
			best = port;
	}
	return best;
}

static bool wants_another(const struct zwk_port *found, int cpu, u32 alike)
{
	u32 spare = (found->range.last - found->range.first) / SPREAD_DIVISOR;
	const struct zwk_port *port;

	if (found->sock->type == SOCK_STREAM ||
	    alike >= (cpu == WORK_CPU_UNBOUND ? num_online_cpus() : 1))
		return false;
	list_for_each_entry(port, &ports, node)
		if (spare && port->sock->type == SOCK_DGRAM &&
		    net_eq(port->device->net, found->device->net))
			spare--;
	return spare;
}

static struct zwk_port *find_or_open(struct zwk_device *device, int type,
				     const struct zwk_owner *owner, int cpu)
{
	struct zw_ports range = zwk_param_ports();
	struct zwk_port *port, *found;
	u32 alike;

	found = find(device, type, range, owner, cpu, &alike);
	if (found && !wants_another(found, cpu, alike))
		return found;
	/* The number that is drawn may be taken on an upper interface. */
	for (int tries = device->roce && !found ? OPEN_TRIES : 1; tries; tries--) {
		port = open_port(device, type, range, owner, cpu);
		if (port != ERR_PTR(-EADDRINUSE))
			break;
	}
	if (IS_ERR(port) && found)
		return found;
	if (IS_ERR(port))
		return zwk_refuse(&device->ib, port,
				  "cannot bind a port in %u-%u (see the ports parameter): %pe",
				  range.first, range.last, port);
	return port;
}

struct zwk_port *zwk_port_get(struct zwk_device *device, int type,
			      const struct zwk_owner *owner, int cpu)
{
	struct zwk_port *port;

	mutex_lock(&ports_lock);
	port = find_or_open(device, type, owner, cpu);
	if (!IS_ERR(port))
		port->users++;
	mutex_unlock(&ports_lock);
	return port;
}

/* Under the lock to the end, so that the port is free when it is next looked for. */
void zwk_port_put(struct zwk_port *port)
{
	mutex_lock(&ports_lock);
	if (!--port->users) {
		list_del(&port->node);
		if (port->sock->type == SOCK_DGRAM)
			zwk_ud_port_stop(&port->ud);
		free_port(port);
	}
	mutex_unlock(&ports_lock);
}

void zwk_ports_follow_gids(struct zwk_device *device)
{
	struct zwk_port *port;

	mutex_lock(&ports_lock);
	list_for_each_entry(port, &ports, node) {
		if (port->device == device && port->sock->type == SOCK_STREAM) {
			close_unserved_uppers(port);
			bind_uppers(port);
		}
	}
	mutex_unlock(&ports_lock);
}

u32 zwk_port_random_number(const struct zwk_port *port)
{
	return zw_number_at(port->range, port->number,
			    get_random_u32_below(zw_numbers_at(port->range,
							       port->number)));
}

static int start_listening(struct zwk_port *port)
{
	struct zwk_listener *listener = kzalloc(sizeof(*listener), GFP_KERNEL);
	int err;

	if (!listener)
		return -ENOMEM;
	listener->answer = zwk_direct_answer;
	set_shared(port, true);
	err = kernel_listen(port->sock, ZW_MAX_PENDING);
	if (err)
		goto unshare;
	err = zwk_listener_start(listener, port->sock);
	if (err)
		goto shut;
	port->listener = listener;
	return 0;

shut:
	kernel_sock_shutdown(port->sock, SHUT_RD);
unshare:
	set_shared(port, false);
	kfree(listener);
	return err;
}

struct zwk_port *zwk_port_listen(struct zwk_port *port, int ifindex)
{
	struct zwk_port *there;
	int err;

	mutex_lock(&port->lock);
	there = port_on(port, ifindex);
	if (!IS_ERR(there))
		atomic_inc(&there->waiting);
	mutex_unlock(&port->lock);
	if (IS_ERR(there))
		return there;

	mutex_lock(&there->lock);
	err = there->listener ? 0 : start_listening(there);
	mutex_unlock(&there->lock);
	if (!err)
		return there;
	zwk_port_unlisten(there);
	return ERR_PTR(err);
}

void zwk_port_unlisten(struct zwk_port *port)
{
	rcu_read_lock();
	if (atomic_dec_and_test(&port->waiting))
		queue_work(zwk_cm_wq, &port->closer);
	rcu_read_unlock();
}
