// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The connecting side of start-up, driven by the QP's engine. */
#include "cm.h"
#include "link.h"
#include "socket.h"

#define PENDING 1

struct zwk_dial {
	struct zwk_qp *qp;
	struct socket *sock;
	wait_queue_entry_t watch;
	unsigned long deadline;
	bool requested;
	struct zw_wishes wishes;
	struct zw_startup peer;
	u8 private_data[ZW_PRIVATE_MAX];
};

static int socket_woke(wait_queue_entry_t *watch, unsigned int mode, int flags,
		       void *key)
{
	zwk_engine_wake(container_of(watch, struct zwk_dial, watch)->qp);
	return 0;
}

static struct socket *take_socket(struct zwk_dial *dial)
{
	remove_wait_queue(sk_sleep(dial->sock->sk), &dial->watch);
	return dial->sock;
}

/* Replaces the socket, if there is one. */
static int open_socket(struct zwk_dial *dial, struct net *net,
		       const struct iw_cm_id *id)
{
	struct socket *sock = zwk_socket_connect(net, &id->local_addr,
						 &id->m_remote_addr);

	if (IS_ERR(sock))
		return PTR_ERR(sock);
	if (dial->sock)
		sock_release(take_socket(dial));
	dial->sock = sock;
	dial->requested = false;
	zw_startup_init(&dial->peer, true);
	add_wait_queue(sk_sleep(sock->sk), &dial->watch);
	zwk_engine_wake(dial->qp);
	return 0;
}

static int start(struct zwk_qp *qp, struct iw_cm_id *id,
		 const struct zw_wishes *wishes)
{
	struct zwk_dial *dial = kzalloc(sizeof(*dial), GFP_KERNEL_ACCOUNT);
	int err;

	if (!dial)
		return -ENOMEM;
	dial->qp = qp;
	dial->deadline = jiffies + ZWK_STARTUP_TIME;
	dial->wishes = *wishes;
	dial->wishes.private_data = dial->private_data;
	if (wishes->private_length)
		memcpy(dial->private_data, wishes->private_data,
		       wishes->private_length);
	init_waitqueue_func_entry(&dial->watch, socket_woke);
	err = open_socket(dial, zwk_cm_net(id), id);
	if (err) {
		kfree(dial);
		return err;
	}
	zwk_cm_hold(qp, id);
	qp->dial = dial;
	return 0;
}

int zwk_connect(struct iw_cm_id *id, struct iw_cm_conn_param *param)
{
	struct zw_wishes wishes;
	struct zwk_qp *qp = zwk_cm_lock_qp(id, param, &wishes);
	int err;

	if (IS_ERR(qp))
		return PTR_ERR(qp);
	err = start(qp, id, &wishes);
	zwk_cm_unlock_qp(qp);
	return err;
}

static int send_request(struct zwk_dial *dial)
{
	struct sock *sk = dial->sock->sk;
	u8 frame[ZW_STARTUP_MAX];

	switch (inet_sk_state_load(sk)) {
	case TCP_SYN_SENT:
		return PENDING;
	case TCP_CLOSE:
		return sock_error(sk) ?: -ECONNRESET;
	}
	dial->requested = true;
	return zwk_socket_send_startup(dial->sock, frame,
				       zw_startup_request(&dial->wishes, frame));
}

/* Returns PENDING, 0 if the peer accepts, or an errno. */
static int exchange(struct zwk_dial *dial, struct iw_cm_event *event)
{
	const struct iw_cm_id *id = dial->qp->cm_id;
	int ret = dial->requested ? 0 : send_request(dial);
	int result;

	if (ret)
		return ret;
	result = zwk_socket_read_startup(dial->sock, &dial->peer);
	if (result == ZW_STARTUP_MORE)
		return PENDING;
	/* RFC 6581: a peer that knows only revision 1 just closes. */
	if (result == -ECONNRESET && !dial->peer.received &&
	    dial->wishes.revision == 2) {
		dial->wishes.revision = 1;
		return open_socket(dial, sock_net(dial->sock->sk), id) ?: PENDING;
	}
	if (result < 0)
		return result;
	ret = zwk_cm_check_startup(&dial->peer, result, &id->m_remote_addr);
	if (ret)
		return ret;
	zwk_cm_describe(event, &dial->peer);
	return result == ZW_STARTUP_REJECTED ? -ECONNREFUSED : 0;
}

static int establish(struct zwk_dial *dial, struct socket *sock)
{
	struct zwk_link *link = zwk_link_create(sock);
	struct zw_terms terms;

	if (IS_ERR(link))
		return PTR_ERR(link);
	zw_startup_conclude(&dial->peer, &dial->wishes, &terms);
	zwk_link_attach(dial->qp, link, &terms);
	return 0;
}

static void finish(struct zwk_qp *qp, struct iw_cm_event *event)
{
	struct zwk_dial *dial = qp->dial;
	struct socket *sock = take_socket(dial);
	struct iw_cm_id *id = qp->cm_id;

	if (!event->status)
		event->status = establish(dial, sock);
	if (event->status)
		sock_release(sock);

	/* Only the copy of private data can fail, and iw_cm waits for an answer. */
	if (id->event_handler(id, event)) {
		event->private_data_len = 0;
		event->status = event->status ?: -ENOMEM;
		id->event_handler(id, event);
		if (qp->link)
			zwk_engine_close(qp, ZWK_NOW);
	}
	if (event->status)
		zwk_cm_release(qp);
	qp->dial = NULL;
	kfree(dial);
}

void zwk_dial_advance(struct zwk_qp *qp)
{
	struct iw_cm_event event = {
		.event = IW_CM_EVENT_CONNECT_REPLY,
		.local_addr = qp->cm_id->m_local_addr,
		.remote_addr = qp->cm_id->m_remote_addr,
	};
	struct zwk_dial *dial = qp->dial;

	lockdep_assert_held(&qp->lock);
	event.status = qp->core.state == ZW_IDLE ? exchange(dial, &event) :
						   -ECONNABORTED;
	if (event.status == PENDING) {
		if (time_before(jiffies, dial->deadline)) {
			zwk_engine_wake_by(qp, dial->deadline);
			return;
		}
		event.status = -ETIMEDOUT;
	}
	finish(qp, &event);
}
