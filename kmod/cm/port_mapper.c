// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/random.h>
#include <net/ipv6.h>
#include <net/sock.h>
#include <rdma/ib_addr.h>

#include "kmod/cm/port_mapper.h"
#include "kmod/net/sock_work.h"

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

static long mapper_run(struct zwk_sock_work *work)
{
	struct sockaddr_storage from;
	u8 message[ZW_MAPPER_ROOM];
	int length = zwk_sock_recv(work->sock, message, sizeof(message), &from);

	if (length < 0)
		return ZWK_WORK_IDLE;
	if (zw_mapper_answer(message, length))
		zwk_sock_send(work->sock, message, ZW_MAPPER_REPLY_SIZE, &from);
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
