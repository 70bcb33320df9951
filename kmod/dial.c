// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "bind.h"
#include "dial.h"
#include "interface.h"
#include "link.h"

static int socket_woke(wait_queue_entry_t *watch, unsigned int mode, int flags,
		       void *key)
{
	zwk_engine_wake(container_of(watch, struct zwk_dial, watch)->qp);
	return 0;
}

static struct socket *take_socket(struct zwk_dial *dial)
{
	struct socket *sock = dial->sock;

	remove_wait_queue(sk_sleep(sock->sk), &dial->watch);
	dial->sock = NULL;
	return sock;
}

/* The rendezvous does its own repeating, and needs no older revision. */
static bool is_for_rdma_cm(const struct zwk_dial *dial)
{
	return dial->qp->core.setup.transport == ZW_IWARP;
}

static u32 time_waited(const struct zwk_dial *dial)
{
	return jiffies_to_msecs(jiffies - dial->since);
}

/* Returns false if it is not to be tried again. */
static bool redial_later(struct zwk_dial *dial)
{
	u32 pause = zw_reconnect_pause(time_waited(dial));

	if (!is_for_rdma_cm(dial) || !pause)
		return false;
	dial->paused = true;
	dial->redial = jiffies + msecs_to_jiffies(pause);
	zwk_engine_wake_by(dial->qp, dial->redial);
	return true;
}

/* A call must not fail because rdma_cm has chosen, say, the port of a TCP listener. */
static bool gives_up_port(struct zwk_route *route, int err)
{
	if ((err != -EADDRINUSE && err != -EADDRNOTAVAIL) ||
	    !zwk_port_is_ephemeral(route->net, zwk_socket_port(&route->local)))
		return false;
	pr_notice_ratelimited("%pISpc is taken, so %pISpc is called from another port\n",
			      &route->local, &route->remote);
	zwk_socket_set_port(&route->local, 0);
	return true;
}

/* Replaces the socket, if there is one, which until then holds the port. */
static int open_socket(struct zwk_dial *dial)
{
	struct sockaddr nobody = { .sa_family = AF_UNSPEC };
	struct socket *sock;

	/* The next connection may have the same two ends. */
	if (dial->sock)
		kernel_connect(dial->sock, (void *)&nobody, sizeof(nobody), 0);
	sock = zwk_socket_connect(&dial->route, &dial->qp->owner);
	/* So may one that is still closing. */
	if (sock == ERR_PTR(-EADDRNOTAVAIL) && redial_later(dial)) {
		zwk_record_calling(dial->qp, &dial->route, sock);
		return 0;
	}
	if (gives_up_port(&dial->route, PTR_ERR_OR_ZERO(sock)))
		sock = zwk_socket_connect(&dial->route, &dial->qp->owner);
	zwk_record_calling(dial->qp, &dial->route, sock);
	if (IS_ERR(sock))
		return PTR_ERR(sock);
	if (dial->sock)
		zwk_socket_close(take_socket(dial));
	dial->sock = sock;
	dial->requested = false;
	dial->paused = false;
	zw_startup_init(&dial->peer, true);
	add_wait_queue(sk_sleep(sock->sk), &dial->watch);
	zwk_engine_wake(dial->qp);
	return 0;
}

int zwk_dial_start(struct zwk_qp *qp, const struct zwk_route *route,
		   const struct zw_mpa_params *wishes)
{
	struct zwk_dial *dial = kzalloc(sizeof(*dial), GFP_KERNEL_ACCOUNT);
	int err;

	if (!dial) {
		zwk_record_calling(qp, route, ERR_PTR(-ENOMEM));
		return -ENOMEM;
	}
	dial->qp = qp;
	dial->route = *route;
	zwk_interface_steer(&dial->route);
	dial->since = jiffies;
	dial->outcome = ZWK_DIAL_PENDING;
	if (is_for_rdma_cm(dial))
		zwk_query_init(&dial->query, qp, &dial->route);
	dial->wishes = *wishes;
	dial->wishes.private_data = dial->private_data;
	if (wishes->private_length)
		memcpy(dial->private_data, wishes->private_data,
		       wishes->private_length);
	init_waitqueue_func_entry(&dial->watch, socket_woke);
	err = open_socket(dial);
	if (err)
		kfree(dial);
	else
		qp->dial = dial;
	return err;
}

static int send_request(struct zwk_dial *dial)
{
	struct sock *sk = dial->sock->sk;
	u8 frame[ZW_STARTUP_MAX];

	switch (inet_sk_state_load(sk)) {
	case TCP_SYN_SENT:
	case TCP_SYN_RECV:
		return ZWK_DIAL_PENDING;
	case TCP_CLOSE:
		return sock_error(sk) ?: -ECONNRESET;
	}
	dial->requested = true;
	if (dial->route.looped)
		return 0;
	return zwk_socket_send_startup(dial->sock, frame,
				       zw_startup_request(&dial->wishes, frame));
}

static int end_pause(struct zwk_dial *dial)
{
	if (time_after_eq(jiffies, dial->redial))
		return open_socket(dial) ?: ZWK_DIAL_PENDING;
	zwk_engine_wake_by(dial->qp, dial->redial);
	return ZWK_DIAL_PENDING;
}

static int exchange(struct zwk_dial *dial)
{
	int ret;

	if (dial->paused)
		return end_pause(dial);
	ret = dial->requested ? 0 : send_request(dial);
	if (ret == -ECONNREFUSED && redial_later(dial))
		return ZWK_DIAL_PENDING;
	if (ret)
		return ret;
	dial->result = dial->route.looped ? ZW_STARTUP_DONE :
		       zwk_socket_read_startup(dial->sock, &dial->peer);
	if (dial->result == ZW_STARTUP_MORE)
		return ZWK_DIAL_PENDING;
	if (dial->result == -ECONNRESET && is_for_rdma_cm(dial) &&
	    zw_fall_back(&dial->peer, &dial->wishes))
		return open_socket(dial) ?: ZWK_DIAL_PENDING;
	return min(dial->result, 0);
}

/* An adapter's listener is on another port, and a TCP service may have the one named. */
static int exchange_or_redirect(struct zwk_dial *dial)
{
	bool ended;
	u32 now;

	if (dial->outcome == ZWK_DIAL_PENDING)
		dial->outcome = exchange(dial);
	if (!dial->outcome && dial->result != ZW_STARTUP_MALFORMED)
		return 0;
	ended = dial->outcome != ZWK_DIAL_PENDING;
	now = time_waited(dial);
	if (zwk_query_advance(&dial->query, &dial->route, now, ended || dial->paused)) {
		dial->wishes.revision = 2;
		dial->outcome = open_socket(dial) ?: ZWK_DIAL_PENDING;
	}
	return zw_query_is_awaited(&dial->query.core, now) ? ZWK_DIAL_PENDING : dial->outcome;
}

int zwk_dial_wait(struct zwk_dial *dial)
{
	unsigned long deadline = dial->since + ZWK_STARTUP_TIME;

	if (dial->qp->core.state != ZW_IDLE)
		return -ECONNABORTED;
	if (time_after_eq(jiffies, deadline))
		return -ETIMEDOUT;
	zwk_engine_wake_by(dial->qp, deadline);
	return ZWK_DIAL_PENDING;
}

int zwk_dial_advance(struct zwk_dial *dial)
{
	int ret;

	lockdep_assert_held(&dial->qp->lock);
	if (dial->qp->core.state != ZW_IDLE)
		return -ECONNABORTED;
	ret = is_for_rdma_cm(dial) ? exchange_or_redirect(dial) : exchange(dial);
	return ret == ZWK_DIAL_PENDING ? zwk_dial_wait(dial) : ret;
}

int zwk_dial_establish(struct zwk_dial *dial)
{
	struct zwk_link *link = zwk_link_create(dial->sock);
	struct zw_negotiated terms;

	if (IS_ERR(link))
		return PTR_ERR(link);
	take_socket(dial);
	if (dial->route.looped)
		zw_startup_loop(&dial->wishes, &terms);
	else
		zw_startup_conclude(&dial->peer, &dial->wishes, &terms);
	zwk_link_attach(dial->qp, link, &terms);
	return 0;
}

void zwk_dial_end(struct zwk_qp *qp)
{
	if (!qp->dial)
		return;
	zwk_query_end(&qp->dial->query);
	if (qp->dial->sock)
		zwk_socket_close(take_socket(qp->dial));
	kfree(qp->dial);
	qp->dial = NULL;
}
