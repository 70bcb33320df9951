// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Listening sockets. rdma_cm repeats a wildcard listen on every device, in every
 * namespace. The devices of the program's namespace share one socket, and the
 * others open none.
 */
#include <net/sock.h>
#include <rdma/ib_addr.h>

#include "caller.h"
#include "cm.h"
#include "port_mapper.h"
#include "socket.h"

struct zwk_listener {
	struct zwk_acceptor acceptor;
	struct list_head node;
	struct list_head members;
	struct net *net;	/* held by the socket, while there are members */
	struct sockaddr_storage address;
	enum rdma_ucm_port_space space;
	struct zwk_mapper *mapper;
};

struct member {
	struct list_head node;
	struct zwk_listener *listener;
	struct iw_cm_id *id;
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
static struct iw_cm_id *choose(struct zwk_listener *listener,
			       const struct sockaddr_storage *local)
{
	struct rdma_dev_addr owner = { .net = listener->net };
	struct iw_cm_id *same_address = NULL;
	struct member *member;

	if (list_empty(&listener->members) ||
	    rdma_translate_ip((const struct sockaddr *)local, &owner))
		return NULL;
	list_for_each_entry(member, &listener->members, node) {
		struct net_device *netdev = device_of(member)->netdev;

		if (netdev->ifindex == owner.bound_dev_if)
			return member->id;
		if (!same_address && netdev->addr_len &&
		    !memcmp(netdev->dev_addr, owner.src_dev_addr, netdev->addr_len))
			same_address = member->id;
	}
	return same_address;
}

static bool is_loopback(const struct sockaddr_storage *address)
{
	struct in6_addr gid = zwk_socket_gid(address);

	return ipv6_addr_loopback(&gid) || ipv6_addr_v4mapped_loopback(&gid);
}

/* With no device on lo, rdma_cm takes the call only if another seems its target. */
static struct iw_cm_id *redirect(struct zwk_listener *listener,
				 struct sockaddr_storage *local)
{
	u16 port = zwk_socket_port(local);
	struct in6_addr address;
	struct member *member;

	list_for_each_entry(member, &listener->members, node) {
		struct zwk_device *device = device_of(member);

		if (!(device->netdev->flags & IFF_LOOPBACK) &&
		    zwk_gids_primary(device, local->ss_family == AF_INET, &address)) {
			zwk_socket_address(local, &address, port,
					   device->netdev->ifindex);
			return member->id;
		}
	}
	return NULL;
}

static int announce(struct zwk_acceptor *acceptor, struct zwk_caller *caller)
{
	struct zwk_listener *listener = container_of(acceptor, struct zwk_listener,
						     acceptor);
	struct iw_cm_event event = {
		.event = IW_CM_EVENT_CONNECT_REQUEST,
		.provider_data = (void *)(unsigned long)caller->task.id,
	};
	struct iw_cm_id *id;
	int err;

	err = zwk_socket_names(caller->task.sock, &event.local_addr,
			       &event.remote_addr) ?:
	      zwk_cm_check_startup(&caller->peer, caller->result,
				   &event.remote_addr);
	if (err)
		return err;
	zwk_cm_describe(&event, &caller->peer);

	mutex_lock(&listeners_lock);
	id = choose(listener, &event.local_addr);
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
 * manager then lets the caller try again, where iw_cm would reject it.
 */
static int pass_on_request(struct iw_cm_id *id, struct iw_cm_event *event)
{
	unsigned long caller = (unsigned long)id->provider_data;
	int err = READ_ONCE(request_handler)(id, event);

	if (!err)
		zwk_caller_queued(caller, true);
	else if (err == -ENOMEM && zwk_caller_queued(caller, false))
		id->provider_data = NULL;
	return err;
}

static struct zwk_listener *open_listener(struct iw_cm_id *id)
{
	struct zwk_listener *listener;
	struct socket *sock;
	int err = -ENOMEM;

	sock = zwk_socket_listen(zwk_cm_net(id), &id->local_addr, id->afonly,
				 ZW_MAX_CALLERS);
	if (IS_ERR(sock))
		return zwk_refuse(id->device, ERR_CAST(sock),
				  "cannot listen on TCP %pISpc: %pe",
				  &id->local_addr, sock);
	listener = kzalloc(sizeof(*listener), GFP_KERNEL_ACCOUNT);
	if (!listener)
		goto release;
	listener->net = zwk_cm_net(id);
	listener->address = id->local_addr;
	INIT_LIST_HEAD(&listener->members);
	listener->space = zwk_cm_owner(id)->ps;
	listener->acceptor.announce = announce;
	/* Accepted sockets inherit it. */
	zwk_socket_set_class(sock, id->tos);
	err = zwk_acceptor_start(&listener->acceptor, sock);
	if (err)
		goto free;
	listener->mapper = zwk_mapper_get(listener->net, &id->local_addr, id->afonly);
	list_add(&listener->node, &listeners);
	return listener;

free:
	kfree(listener);
release:
	zwk_socket_close(sock);
	return ERR_PTR(err);
}

static struct zwk_listener *find_or_open(struct iw_cm_id *id)
{
	struct zwk_listener *listener;

	lockdep_assert_held(&listeners_lock);
	/* rdma_cm gives a port to one program at a time, in each port space. */
	list_for_each_entry(listener, &listeners, node)
		if (listener->net == zwk_cm_net(id) &&
		    listener->space == zwk_cm_owner(id)->ps &&
		    !memcmp(&listener->address, &id->local_addr,
			    rdma_addr_size_kss(&id->local_addr)))
			return listener;
	return open_listener(id);
}

static int join_listener(struct iw_cm_id *id)
{
	struct member *member = kzalloc(sizeof(*member), GFP_KERNEL_ACCOUNT);
	struct zwk_listener *listener;

	if (!member)
		return -ENOMEM;

	mutex_lock(&listeners_lock);
	listener = find_or_open(id);
	if (IS_ERR(listener)) {
		kfree(member);
	} else {
		member->listener = listener;
		member->id = id;
		id->provider_data = member;
		/* The id of each request inherits it. */
		WRITE_ONCE(request_handler, id->cm_handler);
		id->cm_handler = pass_on_request;
		list_add_tail(&member->node, &listener->members);
	}
	mutex_unlock(&listeners_lock);
	return PTR_ERR_OR_ZERO(listener);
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
	int err = net_eq(zwk_cm_net(id), device->net) ? join_listener(id) : 0;

	if (!err || READ_ONCE(device->enabler) != task_pid_nr(current))
		return err;
	ibdev_warn_ratelimited(id->device, "the listener at %pISpc gets no calls from this device: %pe\n",
			       &id->local_addr, ERR_PTR(err));
	return 0;
}

int zwk_destroy_listen(struct iw_cm_id *id)
{
	struct member *member = id->provider_data;
	struct zwk_listener *listener;

	if (!member)
		return 0;
	listener = member->listener;
	mutex_lock(&listeners_lock);
	list_del(&member->node);
	if (list_empty(&listener->members)) {
		struct socket *sock = listener->acceptor.task.sock;

		list_del(&listener->node);
		zwk_mapper_put(listener->mapper);
		zwk_acceptor_stop(&listener->acceptor);
		zwk_socket_close(sock);
	}
	mutex_unlock(&listeners_lock);
	kfree(member);
	return 0;
}
