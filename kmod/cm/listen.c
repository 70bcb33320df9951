// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Listening sockets. rdma_cm repeats a wildcard listen on every device, in every
 * namespace. Each device of the program's namespace has a socket on its interface, so that
 * even the handshake keeps to that. They share one more for every interface, which holds
 * the port and takes connections for lo and for VLANs. Other devices open none.
 */
#include <net/l3mdev.h>
#include <net/sock.h>
#include <rdma/ib_addr.h>

#include "kmod/cm/iwcm.h"
#include "kmod/cm/listen.h"
#include "kmod/cm/passive.h"
#include "kmod/cm/port_mapper.h"
#include "kmod/net/route.h"

struct cm_listener {
	struct zwk_listener tcp;
	struct list_head node;
	struct list_head members;
	struct zwk_bind_address where;	/* the socket holds its namespace */
	enum rdma_ucm_port_space space;
	struct zwk_mapper *mapper;
};

struct member {
	struct list_head node;
	struct cm_listener *listener;	/* NULL if it has joined none */
	struct iw_cm_id *id;
};

/* An id's provider_data. */
struct memberships {
	struct member shared, own;
};

/* Guards this list and each listener's members. Accepting does not take it. */
static DEFINE_MUTEX(listeners_lock);
static LIST_HEAD(listeners);
/* rdma_cm's, which is the same for every listener. */
static iw_cm_handler request_handler;

static struct zwk_device *device_of(const struct member *member)
{
	return zwk_device(member->id->device);
}

/* The device that rdma_cm will take the connection to be on. */
static struct iw_cm_id *choose(struct cm_listener *listener,
			       const struct rdma_dev_addr *owner)
{
	struct iw_cm_id *same_address = NULL;
	struct member *member;

	list_for_each_entry(member, &listener->members, node) {
		struct net_device *netdev = device_of(member)->netdev;

		if (netdev->ifindex == owner->bound_dev_if)
			return member->id;
		if (!same_address && zwk_cm_shares_address(netdev, owner))
			same_address = member->id;
	}
	return same_address;
}

static bool is_loopback(const struct sockaddr_storage *address)
{
	struct in6_addr gid = zwk_sock_gid(address);

	return ipv6_addr_loopback(&gid) || ipv6_addr_v4mapped_loopback(&gid);
}

/* With no device on lo, rdma_cm takes the request only if another seems its target. */
static struct iw_cm_id *redirect(struct cm_listener *listener,
				 struct sockaddr_storage *local)
{
	u16 port = zwk_sock_port(local);
	struct in6_addr address;
	struct member *member;

	list_for_each_entry(member, &listener->members, node) {
		struct zwk_device *device = device_of(member);

		if (!(device->netdev->flags & IFF_LOOPBACK) &&
		    zwk_gids_primary(device, local->ss_family == AF_INET, &address)) {
			zwk_sock_address(local, &address, port,
					 device->netdev->ifindex);
			return member->id;
		}
	}
	return NULL;
}

/* Finds the interface that has the local address, by which the peer must have come. */
static int check_arrival(struct sock *sk, const struct iw_cm_event *event,
			 struct rdma_dev_addr *owner)
{
	owner->net = sock_net(sk);
	/* Each interface may have this address, and the socket knows which was meant. */
	if (event->local_addr.ss_family == AF_INET6)
		owner->bound_dev_if = ((struct sockaddr_in6 *)&event->local_addr)->sin6_scope_id;
	if (!rdma_translate_ip((const struct sockaddr *)&event->local_addr, owner) &&
	    zwk_route_claim(sk, owner->bound_dev_if, &event->local_addr, &event->remote_addr))
		return 0;
	pr_notice_ratelimited("%pISpc called %pISpc by another interface than that address's\n",
			      &event->remote_addr, &event->local_addr);
	return -ENODEV;
}

static int announce(struct zwk_listener *tcp, struct zwk_passive *passive)
{
	struct cm_listener *listener = container_of(tcp, struct cm_listener, tcp);
	struct iw_cm_event event = {
		.event = IW_CM_EVENT_CONNECT_REQUEST,
		.provider_data = (void *)(unsigned long)passive->work.id,
	};
	struct rdma_dev_addr owner = {};
	struct iw_cm_id *id;
	int err;

	err = zwk_sock_names(passive->work.sock, &event.local_addr,
			     &event.remote_addr) ?:
	      zwk_cm_check_startup(&passive->peer, passive->result,
				   &event.remote_addr) ?:
	      check_arrival(passive->work.sock->sk, &event, &owner);
	if (err)
		return err;
	zwk_cm_describe(&event, &passive->peer);

	mutex_lock(&listeners_lock);
	id = choose(listener, &owner);
	if (!id && is_loopback(&event.local_addr))
		id = redirect(listener, &event.local_addr);
	/* It fails if a backlog's worth of requests waits for iw_cm's worker. */
	err = id && id->event_handler(id, &event) ? -EAGAIN : 0;
	mutex_unlock(&listeners_lock);
	if (id)
		return err;
	pr_notice_ratelimited("%pISpc called %pISpc, where no device listens\n",
			      &event.remote_addr, &event.local_addr);
	return -ENODEV;
}

/*
 * -ENOMEM is how rdma_cm says that the program's backlog is full. InfiniBand's connection
 * manager then lets the peer try again, where iw_cm would reject it.
 */
static int pass_on_request(struct iw_cm_id *id, struct iw_cm_event *event)
{
	unsigned long passive = (unsigned long)id->provider_data;
	int err = READ_ONCE(request_handler)(id, event);

	if (!err)
		zwk_passive_queued(passive, true);
	else if (err == -ENOMEM && zwk_passive_queued(passive, false))
		id->provider_data = NULL;
	return err;
}

static struct cm_listener *open_listener(struct iw_cm_id *id, const struct zwk_bind_address *where,
					 bool shared)
{
	struct cm_listener *listener;
	struct socket *sock;
	int err = -ENOMEM;

	sock = zwk_sock_listen(where, shared, ZW_MAX_PENDING);
	if (IS_ERR(sock))
		return zwk_refuse(id->device, ERR_CAST(sock),
				  "cannot listen on TCP %pISpc: %pe",
				  &id->local_addr, sock);
	listener = kzalloc(sizeof(*listener), GFP_KERNEL_ACCOUNT);
	if (!listener)
		goto release;
	listener->where = *where;
	INIT_LIST_HEAD(&listener->members);
	listener->space = zwk_cm_owner(id)->ps;
	listener->tcp.announce = announce;
	/* Accepted sockets inherit it. */
	zwk_sock_set_class(sock, id->tos);
	err = zwk_listener_start(&listener->tcp, sock);
	if (err)
		goto free;
	listener->mapper = zwk_mapper_get(where);
	list_add(&listener->node, &listeners);
	return listener;

free:
	kfree(listener);
release:
	zwk_sock_close(sock);
	return ERR_PTR(err);
}

static struct cm_listener *find_or_open(struct iw_cm_id *id, int ifindex, bool shared)
{
	struct zwk_bind_address where = { zwk_cm_net(id), id->local_addr, ifindex, id->afonly };
	struct cm_listener *listener;

	lockdep_assert_held(&listeners_lock);
	/* rdma_cm gives a port to one program at a time, in each port space. */
	list_for_each_entry(listener, &listeners, node)
		if (listener->space == zwk_cm_owner(id)->ps &&
		    zwk_bind_address_equal(&listener->where, &where))
			return listener;
	return open_listener(id, &where, shared);
}

static int join(struct member *member, struct iw_cm_id *id, int ifindex, bool shared)
{
	struct cm_listener *listener = find_or_open(id, ifindex, shared);

	if (IS_ERR(listener))
		return PTR_ERR(listener);
	member->listener = listener;
	member->id = id;
	list_add_tail(&member->node, &listener->members);
	return 0;
}

static void leave(struct member *member)
{
	struct cm_listener *listener = member->listener;
	struct socket *sock;

	lockdep_assert_held(&listeners_lock);
	if (!listener)
		return;
	list_del(&member->node);
	if (!list_empty(&listener->members))
		return;
	sock = listener->tcp.work.sock;
	list_del(&listener->node);
	zwk_mapper_put(listener->mapper);
	zwk_listener_stop(&listener->tcp);
	zwk_sock_close(sock);
}

/* A VLAN may be made again, with another index and no word to us. */
static int lasting_interface(const struct iw_cm_id *id)
{
	int ifindex = zwk_cm_interface(id);

	return ifindex == zwk_device(id->device)->netdev->ifindex ||
	       l3mdev_master_ifindex_by_index(zwk_cm_net(id), ifindex) ? ifindex : 0;
}

static int join_by_address(struct memberships *both, struct iw_cm_id *id)
{
	struct in6_addr address = zwk_sock_gid(&id->local_addr);
	int err;

	if (is_loopback(&id->local_addr))
		return join(&both->shared, id, 0, false);
	if (ipv6_addr_v4mapped(&address) ? !!address.s6_addr32[3] : !ipv6_addr_any(&address))
		return join(&both->own, id, lasting_interface(id), false);
	err = join(&both->shared, id, 0, false) ?:
	      join(&both->own, id, zwk_device(id->device)->netdev->ifindex, true);
	if (err)
		leave(&both->shared);
	return err;
}

static int join_listeners(struct iw_cm_id *id)
{
	struct memberships *both = kzalloc(sizeof(*both), GFP_KERNEL_ACCOUNT);
	int err;

	if (!both)
		return -ENOMEM;
	mutex_lock(&listeners_lock);
	err = join_by_address(both, id);
	if (err) {
		kfree(both);
	} else {
		id->provider_data = both;
		/* The id of each request inherits it. */
		WRITE_ONCE(request_handler, id->cm_handler);
		id->cm_handler = pass_on_request;
	}
	mutex_unlock(&listeners_lock);
	return err;
}

/*
 * The task that adds a device, or moves it to another namespace, goes on to repeat every
 * wildcard listen on it. If one of those fails, rdma_cm gives up the whole device.
 */
int zwk_enable_device(struct ib_device *ibdev)
{
	WRITE_ONCE(zwk_device(ibdev)->enabler, task_pid_nr(current));
	return 0;
}

int zwk_create_listen(struct iw_cm_id *id, int backlog)
{
	struct zwk_device *device = zwk_device(id->device);
	int err = net_eq(zwk_cm_net(id), device->net) ? join_listeners(id) : 0;

	if (!err || READ_ONCE(device->enabler) != task_pid_nr(current))
		return err;
	ibdev_warn_ratelimited(id->device, "the listener at %pISpc gets no calls from this device: %pe\n",
			       &id->local_addr, ERR_PTR(err));
	return 0;
}

int zwk_destroy_listen(struct iw_cm_id *id)
{
	struct memberships *both = id->provider_data;

	if (!both)
		return 0;
	mutex_lock(&listeners_lock);
	leave(&both->own);
	leave(&both->shared);
	mutex_unlock(&listeners_lock);
	kfree(both);
	return 0;
}
