// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Listening sockets. rdma_cm repeats a wildcard listen on every device, in every
 * namespace. The devices of the program's namespace share one socket, and the
 * others open none.
 */
#include <net/sock.h>
#include <rdma/ib_addr.h>

#include "cm.h"
#include "link.h"
#include "socket.h"

/* Connections that have yet to send their request; as many more wait in TCP. */
#define CALLERS_MAX	1024

struct zwk_listener {
	struct zwk_task task;
	struct list_head node;
	struct list_head members;
	struct net *net;	/* held by the socket, while there are members */
	struct sockaddr_storage address;
	refcount_t refs;	/* the socket's, and one for each caller */
};

struct member {
	struct list_head node;
	struct zwk_listener *listener;
	struct iw_cm_id *id;
};

/* Guards this list and each listener's members. Accepting does not take it. */
static DEFINE_MUTEX(listeners_lock);
static LIST_HEAD(listeners);

void zwk_listener_put(struct zwk_listener *listener)
{
	if (refcount_dec_and_test(&listener->refs))
		kfree(listener);
}

static long listener_run(struct zwk_task *task)
{
	struct zwk_listener *listener = container_of(task, struct zwk_listener,
						     task);
	struct socket *sock;
	int err;

	if (refcount_read(&listener->refs) > CALLERS_MAX)
		return ZWK_RETRY_TIME;
	err = kernel_accept(task->sock, &sock, O_NONBLOCK);
	if (err)
		return err == -EAGAIN ? ZWK_TASK_IDLE : ZWK_RETRY_TIME;
	refcount_inc(&listener->refs);
	zwk_caller_start(listener, sock);
	return 0;
}

static void listener_free(struct zwk_task *task)
{
	sock_release(task->sock);
	zwk_listener_put(container_of(task, struct zwk_listener, task));
}

static const struct zwk_task_ops listener_ops = {
	.run = listener_run,
	.free = listener_free,
};

static struct zwk_listener *open_listener(struct iw_cm_id *id)
{
	struct zwk_listener *listener;
	struct socket *sock;
	int err = -ENOMEM;

	sock = zwk_socket_listen(zwk_cm_net(id), &id->local_addr, id->afonly,
				 CALLERS_MAX);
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
	refcount_set(&listener->refs, 1);
	err = zwk_task_start(&listener->task, sock, &listener_ops);
	if (err)
		goto free;
	list_add(&listener->node, &listeners);
	return listener;

free:
	kfree(listener);
release:
	sock_release(sock);
	return ERR_PTR(err);
}

static struct zwk_listener *find_or_open(struct iw_cm_id *id)
{
	struct zwk_listener *listener;

	lockdep_assert_held(&listeners_lock);
	list_for_each_entry(listener, &listeners, node)
		if (listener->net == zwk_cm_net(id) &&
		    !memcmp(&listener->address, &id->local_addr,
			    rdma_addr_size_kss(&id->local_addr)))
			return listener;
	return open_listener(id);
}

int zwk_create_listen(struct iw_cm_id *id, int backlog)
{
	struct zwk_listener *listener;
	struct member *member;

	if (!net_eq(zwk_cm_net(id), dev_net(zwk_device(id->device)->netdev)))
		return 0;
	member = kzalloc(sizeof(*member), GFP_KERNEL_ACCOUNT);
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
		list_add_tail(&member->node, &listener->members);
	}
	mutex_unlock(&listeners_lock);
	return PTR_ERR_OR_ZERO(listener);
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
		list_del(&listener->node);
		/* A listener never ends by itself, so the claim succeeds. */
		listener_free(zwk_task_claim(listener->task.id, &listener_ops));
	}
	mutex_unlock(&listeners_lock);
	kfree(member);
	return 0;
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
		struct net_device *netdev = zwk_device(member->id->device)->netdev;

		if (netdev->ifindex == owner.bound_dev_if)
			return member->id;
		if (!same_address &&
		    !memcmp(netdev->dev_addr, owner.src_dev_addr, netdev->addr_len))
			same_address = member->id;
	}
	return same_address;
}

int zwk_listener_announce(struct zwk_listener *listener,
			  struct iw_cm_event *event)
{
	struct iw_cm_id *id;
	int err = -ENODEV;

	mutex_lock(&listeners_lock);
	id = choose(listener, &event->local_addr);
	if (id)
		err = id->event_handler(id, event) ? -EAGAIN : 0;
	mutex_unlock(&listeners_lock);
	return err;
}
