// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "kmod/cm/active.h"
#include "kmod/net/route.h"
#include "kmod/sched/wake.h"
#include "kmod/tcp/conn.h"

static int socket_woke(wait_queue_entry_t *watch, unsigned int mode, int flags,
		       void *key)
{
	zwk_wake(container_of(watch, struct zwk_active, watch)->qp);
	return 0;
}

static struct socket *take_socket(struct zwk_active *active)
{
	struct socket *sock = active->sock;

	remove_wait_queue(sk_sleep(sock->sk), &active->watch);
	active->sock = NULL;
	return sock;
}

/* A direct connection does its own retrying, and needs no older revision. */
static bool is_for_rdma_cm(const struct zwk_active *active)
{
	return active->qp->core.setup.transport == ZW_IWARP;
}

static u32 time_waited(const struct zwk_active *active)
{
	return jiffies_to_msecs(jiffies - active->since);
}

/* Returns false if it is not to be tried again. */
static bool retry_later(struct zwk_active *active)
{
	u32 pause = zw_reconnect_pause(time_waited(active));

	if (!is_for_rdma_cm(active) || !pause)
		return false;
	active->paused = true;
	active->retry_at = jiffies + msecs_to_jiffies(pause);
	zwk_wake_by(active->qp, active->retry_at);
	return true;
}

/* A connect must not fail because rdma_cm has chosen, say, the port of a TCP listener. */
static bool gives_up_port(struct zwk_route *route, int err)
{
	if ((err != -EADDRINUSE && err != -EADDRNOTAVAIL) ||
	    !zwk_port_is_ephemeral(route->net, zwk_sock_port(&route->local)))
		return false;
	pr_notice_ratelimited("%pISpc is taken, so %pISpc is called from another port\n",
			      &route->local, &route->remote);
	zwk_sock_set_port(&route->local, 0);
	return true;
}

/* Replaces the socket, if there is one, which until then holds the port. */
static int open_socket(struct zwk_active *active)
{
	struct sockaddr nobody = { .sa_family = AF_UNSPEC };
	struct socket *sock;

	/* The next connection may have the same two ends. */
	if (active->sock)
		kernel_connect(active->sock, (void *)&nobody, sizeof(nobody), 0);
	sock = zwk_sock_connect(&active->route, &active->qp->owner);
	/* So may one that is still closing. */
	if (sock == ERR_PTR(-EADDRNOTAVAIL) && retry_later(active)) {
		zwk_history_connecting(active->qp, &active->route, sock);
		return 0;
	}
	if (gives_up_port(&active->route, PTR_ERR_OR_ZERO(sock)))
		sock = zwk_sock_connect(&active->route, &active->qp->owner);
	zwk_history_connecting(active->qp, &active->route, sock);
	if (IS_ERR(sock))
		return PTR_ERR(sock);
	if (active->sock)
		zwk_sock_close(take_socket(active));
	active->sock = sock;
	active->requested = false;
	active->paused = false;
	zw_startup_init(&active->peer, true);
	add_wait_queue(sk_sleep(sock->sk), &active->watch);
	zwk_wake(active->qp);
	return 0;
}

int zwk_active_start(struct zwk_qp *qp, const struct zwk_route *route,
		     const struct zw_mpa_params *params)
{
	struct zwk_active *active = kzalloc(sizeof(*active), GFP_KERNEL_ACCOUNT);
	int err;

	if (!active) {
		zwk_history_connecting(qp, route, ERR_PTR(-ENOMEM));
		return -ENOMEM;
	}
	active->qp = qp;
	active->route = *route;
	zwk_route_steer(&active->route);
	active->since = jiffies;
	active->outcome = ZWK_PENDING;
	if (is_for_rdma_cm(active))
		zwk_query_init(&active->query, qp, &active->route);
	active->params = *params;
	active->params.private_data = active->private_data;
	if (params->private_length)
		memcpy(active->private_data, params->private_data,
		       params->private_length);
	init_waitqueue_func_entry(&active->watch, socket_woke);
	err = open_socket(active);
	if (err)
		kfree(active);
	else
		qp->active = active;
	return err;
}

static int send_request(struct zwk_active *active)
{
	struct sock *sk = active->sock->sk;
	u8 frame[ZW_STARTUP_MAX];

	switch (inet_sk_state_load(sk)) {
	case TCP_SYN_SENT:
	case TCP_SYN_RECV:
		return ZWK_PENDING;
	case TCP_CLOSE:
		return sock_error(sk) ?: -ECONNRESET;
	}
	active->requested = true;
	if (active->route.looped)
		return 0;
	return zwk_sock_send_startup(active->sock, frame,
				     zw_startup_request(&active->params, frame));
}

static int end_pause(struct zwk_active *active)
{
	if (time_after_eq(jiffies, active->retry_at))
		return open_socket(active) ?: ZWK_PENDING;
	zwk_wake_by(active->qp, active->retry_at);
	return ZWK_PENDING;
}

static int exchange(struct zwk_active *active)
{
	int ret;

	if (active->paused)
		return end_pause(active);
	ret = active->requested ? 0 : send_request(active);
	if (ret == -ECONNREFUSED && retry_later(active))
		return ZWK_PENDING;
	if (ret)
		return ret;
	active->result = active->route.looped ? ZW_STARTUP_DONE :
		       zwk_sock_read_startup(active->sock, &active->peer);
	if (active->result == ZW_STARTUP_MORE)
		return ZWK_PENDING;
	if (active->result == -ECONNRESET && is_for_rdma_cm(active) &&
	    zw_fall_back(&active->peer, &active->params))
		return open_socket(active) ?: ZWK_PENDING;
	return min(active->result, 0);
}

/* An adapter's listener is on another port, and a TCP service may have the one named. */
static int exchange_or_redirect(struct zwk_active *active)
{
	bool ended;
	u32 now;

	if (active->outcome == ZWK_PENDING)
		active->outcome = exchange(active);
	if (!active->outcome && active->result != ZW_STARTUP_MALFORMED)
		return 0;
	ended = active->outcome != ZWK_PENDING;
	now = time_waited(active);
	if (zwk_query_advance(&active->query, &active->route, now, ended || active->paused)) {
		active->params.revision = 2;
		active->outcome = open_socket(active) ?: ZWK_PENDING;
	}
	return zw_query_is_awaited(&active->query.core, now) ? ZWK_PENDING : active->outcome;
}

int zwk_active_wait(struct zwk_active *active)
{
	unsigned long deadline = active->since + ZWK_STARTUP_TIME;

	if (active->qp->core.state != ZW_IDLE)
		return -ECONNABORTED;
	if (time_after_eq(jiffies, deadline))
		return -ETIMEDOUT;
	zwk_wake_by(active->qp, deadline);
	return ZWK_PENDING;
}

int zwk_active_advance(struct zwk_active *active)
{
	int ret;

	lockdep_assert_held(&active->qp->sched.lock);
	if (active->qp->core.state != ZW_IDLE)
		return -ECONNABORTED;
	ret = is_for_rdma_cm(active) ? exchange_or_redirect(active) : exchange(active);
	return ret == ZWK_PENDING ? zwk_active_wait(active) : ret;
}

int zwk_active_establish(struct zwk_active *active)
{
	struct zwk_conn *conn = zwk_conn_create(active->sock);
	struct zw_negotiated negotiated;

	if (IS_ERR(conn))
		return PTR_ERR(conn);
	take_socket(active);
	if (active->route.looped)
		zw_startup_loop(&active->params, &negotiated);
	else
		zw_startup_conclude(&active->peer, &active->params, &negotiated);
	zwk_sched_attach(active->qp, conn, &negotiated);
	return 0;
}

void zwk_active_end(struct zwk_qp *qp)
{
	if (!qp->active)
		return;
	zwk_query_end(&qp->active->query);
	if (qp->active->sock)
		zwk_sock_close(take_socket(qp->active));
	kfree(qp->active);
	qp->active = NULL;
}
