// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/random.h>
#include <net/ipv6.h>
#include <net/sock.h>
#include <rdma/ib_addr.h>

#include "kmod/cm/port_mapper.h"
#include "kmod/net/sock_work.h"
#include "kmod/qp.h"
#include "kmod/sched/wake.h"

/* The listeners at one address share it. */
struct zwk_mapper {
	struct zwk_sock_work work;
	struct list_head node;
	struct zwk_bind_address where;
	unsigned int users;
};

/* Guards this list and each mapper's users. */
static DEFINE_MUTEX(mappers_lock);
static LIST_HEAD(mappers);

static struct sockaddr_storage with_port(struct sockaddr_storage address, u16 port)
{
	zwk_sock_set_port(&address, port);
	return address;
}

static int send_to(struct socket *sock, struct sockaddr_storage to, u8 *message, u32 length)
{
	struct msghdr msg = {
		.msg_name = &to,
		.msg_namelen = rdma_addr_size_kss(&to),
		.msg_flags = MSG_DONTWAIT,
	};
	struct kvec vec = { message, length };

	return kernel_sendmsg(sock, &msg, &vec, 1, length);
}

static int receive(struct socket *sock, u8 *message, struct sockaddr_storage *from)
{
	struct msghdr msg = { .msg_name = from, .msg_namelen = sizeof(*from) };
	struct kvec vec = { message, ZW_MAPPER_ROOM };

	return kernel_recvmsg(sock, &msg, &vec, 1, vec.iov_len, MSG_DONTWAIT);
}

static long mapper_run(struct zwk_sock_work *work)
{
	struct sockaddr_storage from;
	u8 message[ZW_MAPPER_ROOM];
	int length = receive(work->sock, message, &from);

	if (length < 0)
		return ZWK_WORK_IDLE;
	if (zw_mapper_answer(message, length))
		send_to(work->sock, from, message, ZW_MAPPER_REPLY_SIZE);
	return 0;
}

/* A mapper never ends by itself, so it needs no free. */
static const struct zwk_sock_work_ops mapper_ops = {
	.run = mapper_run,
};

static struct zwk_mapper *open_mapper(const struct zwk_bind_address *where)
{
	struct zwk_mapper *mapper = kzalloc(sizeof(*mapper), GFP_KERNEL_ACCOUNT);
	struct socket *sock;
	int err;

	if (!mapper)
		return ERR_PTR(-ENOMEM);
	sock = zwk_sock_udp(where, &zwk_kernel_owner);
	err = PTR_ERR_OR_ZERO(sock);
	if (err)
		goto free;
	/* Addresses overlap, and root's sockets may. No other user can then answer for us. */
	sock_set_reuseport(sock->sk);
	err = zwk_sock_bind(sock, where->address) ?:
	      zwk_sock_work_start(&mapper->work, sock, &mapper_ops);
	if (err)
		goto close;
	mapper->where = *where;
	list_add(&mapper->node, &mappers);
	return mapper;

close:
	zwk_sock_close(sock);
free:
	kfree(mapper);
	return ERR_PTR(err);
}

static struct zwk_mapper *find_or_open(const struct zwk_bind_address *where)
{
	struct zwk_mapper *mapper;

	lockdep_assert_held(&mappers_lock);
	list_for_each_entry(mapper, &mappers, node)
		if (zwk_bind_address_equal(&mapper->where, where))
			return mapper;
	return open_mapper(where);
}

struct zwk_mapper *zwk_mapper_get(const struct zwk_bind_address *listener)
{
	struct zwk_bind_address own = *listener;
	struct zwk_mapper *mapper;

	zwk_sock_set_port(&own.address, ZW_MAPPER_PORT);
	mutex_lock(&mappers_lock);
	mapper = find_or_open(&own);
	if (!IS_ERR(mapper))
		mapper->users++;
	mutex_unlock(&mappers_lock);
	if (!IS_ERR(mapper))
		return mapper;
	if (PTR_ERR(mapper) != -EADDRINUSE)
		pr_notice_ratelimited("cannot answer port mappers on UDP %pISpc: %pe\n",
				      &own.address, mapper);
	return NULL;
}

void zwk_mapper_put(struct zwk_mapper *mapper)
{
	if (!mapper)
		return;
	mutex_lock(&mappers_lock);
	if (!--mapper->users) {
		list_del(&mapper->node);
		zwk_sock_work_claim(mapper->work.id, &mapper_ops);
		zwk_sock_close(mapper->work.sock);
		kfree(mapper);
	}
	mutex_unlock(&mappers_lock);
}

static int query_woke(wait_queue_entry_t *watch, unsigned int mode, int flags, void *key)
{
	zwk_wake(container_of(watch, struct zwk_query, watch)->qp);
	return 0;
}

void zwk_query_init(struct zwk_query *query, struct zwk_qp *qp, const struct zwk_route *route)
{
	struct in6_addr local = zwk_sock_gid(&route->local);
	struct in6_addr remote = zwk_sock_gid(&route->remote);

	query->qp = qp;
	init_waitqueue_func_entry(&query->watch, query_woke);
	zw_query_init(&query->core, get_random_u64(),
		      (struct zw_gid *)&local, zwk_sock_port(&route->local),
		      (struct zw_gid *)&remote, zwk_sock_port(&route->remote));
}

/* It is not connected, since iwpmd may reply from another of its host's addresses. */
static int open_query(struct zwk_query *query, const struct zwk_route *route)
{
	struct zwk_bind_address own = {
		.net = route->net,
		.address = with_port(route->local, 0),
		.ifindex = route->ifindex,
	};
	struct socket *sock = zwk_sock_udp(&own, &query->qp->owner);

	if (IS_ERR(sock))
		return PTR_ERR(sock);
	query->sock = sock;
	add_wait_queue(sk_sleep(sock->sk), &query->watch);
	/* So that we hear if no mapper is there. */
	zwk_sock_option(sock, SOL_IP, IP_RECVERR, 1);
	if (route->remote.ss_family == AF_INET6)
		zwk_sock_option(sock, SOL_IPV6, IPV6_RECVERR, 1);
	return zwk_sock_bind(sock, own.address);
}

static void ask(struct zwk_query *query, const struct zwk_route *route)
{
	if ((!query->sock && open_query(query, route)) ||
	    send_to(query->sock, with_port(route->remote, ZW_MAPPER_PORT),
		    query->core.request, ZW_MAPPER_REQUEST_SIZE) < 0)
		query->core.over = true;
}

static void take_answer(struct zwk_query *query, const struct zwk_route *route, u16 *port)
{
	struct sockaddr_storage from;
	u8 message[ZW_MAPPER_ROOM];
	int length = receive(query->sock, message, &from);

	if (length == -EAGAIN)
		return;
	if (length < 0)
		query->core.over = true;
	else if (zw_query_take(&query->core, message, length, port))
		send_to(query->sock, with_port(route->remote, ZW_MAPPER_PORT), message,
			ZW_MAPPER_REPLY_SIZE);
	else
		zwk_wake(query->qp);
}

bool zwk_query_advance(struct zwk_query *query, struct zwk_route *route, u32 now,
		       bool connect_failed)
{
	u16 named = zwk_sock_port(&route->remote), port = named;

	if (query->sock)
		take_answer(query, route, &port);
	if (zw_query_step(&query->core, now, connect_failed))
		ask(query, route);
	if (query->core.over)
		zwk_query_end(query);
	else
		zwk_wake_by(query->qp, jiffies + msecs_to_jiffies(query->core.due - now));
	zwk_sock_set_port(&route->remote, port);
	return port != named;
}

void zwk_query_end(struct zwk_query *query)
{
	query->core.over = true;
	if (!query->sock)
		return;
	remove_wait_queue(sk_sleep(query->sock->sk), &query->watch);
	zwk_sock_close(query->sock);
	query->sock = NULL;
}
