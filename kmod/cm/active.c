// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/random.h>

#include "kmod/cm/active.h"
#include "kmod/net/route.h"
#include "kmod/sched/wake.h"
#include "kmod/tcp/conn.h"

static struct zwk_active *active_of(struct zw_connect *connect)
{
	return container_of(connect, struct zwk_active, core);
}

static int socket_woke(wait_queue_entry_t *watch, unsigned int mode, int flags, void *key)
{
	zwk_wake(watch->private);
	return 0;
}

static void watch_socket(struct socket *sock, wait_queue_entry_t *watch, struct zwk_qp *qp)
{
	init_waitqueue_func_entry(watch, socket_woke);
	watch->private = qp;
	add_wait_queue(sk_sleep(sock->sk), watch);
}

static void close_watched(struct socket *sock, wait_queue_entry_t *watch)
{
	if (!sock)
		return;
	remove_wait_queue(sk_sleep(sock->sk), watch);
	zwk_sock_close(sock);
}

/* A connect must not fail because rdma_cm has chosen, say, the port of a TCP listener. */
static bool gives_up_port(struct zwk_route *route, int err, bool last)
{
	if ((err != -EADDRINUSE && (err != -EADDRNOTAVAIL || !last)) ||
	    !zwk_port_is_ephemeral(route->net, zwk_sock_port(&route->local)))
		return false;

	pr_notice_ratelimited("%pISpc is taken, so %pISpc is called from another port\n",
			      &route->local, &route->remote);
	zwk_sock_set_port(&route->local, 0);
	return true;
}

int zw_host_connect(struct zw_connect *connect, u16 port, bool last)
{
	struct sockaddr nobody = { .sa_family = AF_UNSPEC };
	struct zwk_active *active = active_of(connect);
	struct zwk_qp *qp = active->qp;
	struct socket *sock;

	/* An earlier socket holds the port until the next has it, with the same two ends. */
	if (connect->sock)
		kernel_connect(connect->sock, (void *)&nobody, sizeof(nobody), 0);
	zwk_sock_set_port(&active->route.remote, port);
	sock = zwk_sock_connect(&active->route, &qp->owner);
	if (gives_up_port(&active->route, PTR_ERR_OR_ZERO(sock), last))
		sock = zwk_sock_connect(&active->route, &qp->owner);
	zwk_history_connecting(qp, &active->route, sock);
	if (IS_ERR(sock))
		return PTR_ERR(sock);

	close_watched(connect->sock, &active->watch);
	connect->sock = sock;
	watch_socket(sock, &active->watch, qp);
	zwk_wake(qp);
	return 0;
}

/* It is not connected, since iwpmd may reply from another of its host's addresses. */
static int open_udp(struct zwk_active *active)
{
	const struct zwk_route *route = &active->route;
	struct zwk_bind_address own = { route->net, route->local, route->ifindex };
	struct socket *sock;

	zwk_sock_set_port(&own.address, 0);
	sock = zwk_sock_udp(&own, &active->qp->owner);
	if (IS_ERR(sock))
		return PTR_ERR(sock);
	active->udp = sock;
	watch_socket(sock, &active->udp_watch, active->qp);
	/* So that we hear if no mapper is there. */
	zwk_sock_option(sock, SOL_IP, IP_RECVERR, 1);
	if (route->remote.ss_family == AF_INET6)
		zwk_sock_option(sock, SOL_IPV6, IPV6_RECVERR, 1);
	return zwk_sock_bind(sock, own.address);
}

int zw_host_mapper_send(struct zw_connect *connect, const u8 *from, u32 len)
{
	struct zwk_active *active = active_of(connect);
	struct sockaddr_storage to = active->route.remote;
	int err = active->udp ? 0 : open_udp(active);

	zwk_sock_set_port(&to, ZW_MAPPER_PORT);
	return err ?: min(zwk_sock_send(active->udp, from, len, &to), 0);
}

int zw_host_mapper_recv(struct zw_connect *connect, u8 *to, u32 len)
{
	struct zwk_active *active = active_of(connect);
	int got = zwk_sock_recv(active->udp, to, len, NULL);

	/* There may be another behind it. */
	if (got >= 0)
		zwk_wake(active->qp);
	return got;
}

int zwk_active_start(struct zwk_qp *qp, enum zw_connect_kind kind, const struct zwk_route *route,
		     const struct zw_mpa_params *params)
{
	struct zwk_active *active = kzalloc(sizeof(*active), GFP_KERNEL_ACCOUNT);
	struct in6_addr local, remote = zwk_sock_gid(&route->remote);
	u16 port = zwk_sock_port(&route->remote);
	int err;

	if (!active) {
		zwk_history_connecting(qp, route, ERR_PTR(-ENOMEM));
		return -ENOMEM;
	}
	active->qp = qp;
	active->route = *route;
	zwk_route_steer(&active->route);
	local = zwk_sock_gid(&active->route.local);
	if (kind == ZW_CONNECT_CM)
		zw_query_init(&active->core.query, get_random_u64(), (struct zw_gid *)&local,
			      zwk_sock_port(&route->local), (struct zw_gid *)&remote, port);

	err = zw_connect_start(&active->core, &qp->core, kind, params, port, ktime_get_ns());
	if (err)
		kfree(active);
	else
		qp->active = active;
	return err;
}

int zwk_active_advance(struct zwk_active *active)
{
	struct zw_connect *core = &active->core;
	u64 now = ktime_get_ns();
	int err;

	lockdep_assert_held(&active->qp->sched.lock);
	err = active->posted ? zw_connect_wait(core, now) : zw_connect_advance(core, now);
	if (err == -EINPROGRESS)
		zwk_wake_at(active->qp, core->due);
	if (core->query.over) {
		close_watched(active->udp, &active->udp_watch);
		active->udp = NULL;
	}
	return err;
}

int zwk_active_establish(struct zwk_active *active)
{
	struct zwk_conn *conn = zwk_conn_create(active->core.sock);
	struct zw_negotiated negotiated;

	if (IS_ERR(conn))
		return PTR_ERR(conn);
	remove_wait_queue(sk_sleep(conn->sk), &active->watch);
	active->core.sock = NULL;
	zw_connect_conclude(&active->core, &negotiated);
	zwk_sched_attach(active->qp, conn, &negotiated);
	return 0;
}

void zwk_active_end(struct zwk_qp *qp)
{
	struct zwk_active *active = qp->active;

	if (!active)
		return;
	close_watched(active->udp, &active->udp_watch);
	close_watched(active->core.sock, &active->watch);
	kfree(active);
	qp->active = NULL;
}
