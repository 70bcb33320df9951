// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Makes the TCP connection for two QPs that were connected by hand, by the core's rules. */
#include <net/tcp.h>

#include "caller.h"
#include "dial.h"
#include "engine.h"
#include "port.h"
#include "settings.h"

static bool is_looped(struct zwk_qp *qp)
{
	return qp->attr.dest_qp_num == qp->ib->qp_num &&
	       zwk_gids_include(qp->device, &qp->rendezvous.remote);
}

static u16 peer_port(const struct zwk_qp *qp)
{
	return zw_port_of(qp->port->range, qp->attr.dest_qp_num);
}

static int expect_call(struct zwk_qp *qp)
{
	int err;

	if (qp->rendezvous.expecting || is_looped(qp))
		return 0;
	qp->rendezvous.expecting = true;
	err = zwk_port_expect(qp->port);
	if (!err)
		return 0;
	zwk_rendezvous_settle(qp);
	return zwk_refuse(qp->ib->device, err, "cannot listen on TCP port %u: %pe",
			  qp->port->number, ERR_PTR(err));
}

static int call(struct zwk_qp *qp)
{
	struct zwk_rendezvous *rendezvous = &qp->rendezvous;
	struct net_device *netdev = qp->device->netdev;
	struct zwk_route route = {
		.net = qp->device->net,
		.ifindex = netdev->ifindex,
		.traffic_class = qp->attr.ah_attr.grh.traffic_class,
		.looped = is_looped(qp),
	};
	u8 buffer[ZW_GREETING_SIZE];
	struct zw_mpa_params wishes = {};
	int err;

	zwk_socket_address(&route.local, &rendezvous->local, 0, netdev->ifindex);
	zwk_socket_address(&route.remote, &rendezvous->remote, peer_port(qp), netdev->ifindex);
	zwk_settings(&wishes);
	zw_direct_params(&wishes, &rendezvous->pairing.greeting, buffer);
	err = zwk_dial_start(qp, &route, &wishes);
	if (err)
		zwk_record_call_failed(qp, err);
	return err;
}

void zwk_rendezvous_settle(struct zwk_qp *qp)
{
	if (!qp->rendezvous.expecting)
		return;
	qp->rendezvous.expecting = false;
	zwk_port_expect_less(qp->port);
}

int zwk_rendezvous_begin(struct zwk_qp *qp)
{
	struct zw_pairing *pairing = &qp->rendezvous.pairing;
	int err = expect_call(qp);

	memcpy(&pairing->local, &qp->rendezvous.local, sizeof(pairing->local));
	memcpy(&pairing->remote, &qp->rendezvous.remote, sizeof(pairing->remote));
	zw_pairing_begin(pairing, qp->core.setup.transport, qp->ib->qp_num,
			 qp->attr.dest_qp_num, get_random_u64());
	if (!err)
		qp->rendezvous.error = call(qp);
	return err;
}

void zwk_rendezvous_again(struct zwk_qp *qp, bool was_used)
{
	qp->rendezvous.error = -ECONNRESET;
	if (zw_retry_restart(&qp->rendezvous.search, &qp->core, was_used))
		expect_call(qp);
}

/* Returns ZWK_DIAL_PENDING, 0 if the QP has its link, or an errno. */
static int finish_call(struct zwk_qp *qp)
{
	struct zwk_dial *dial = qp->dial;
	int ret = zwk_dial_advance(dial);

	if (ret == ZWK_DIAL_PENDING)
		return ret;
	if (!ret && dial->result == ZW_STARTUP_REJECTED)
		ret = zw_is_deferral(&dial->peer) ? -EAGAIN : -ENXIO;
	else if (!ret && !dial->route.looped &&
		 (dial->result != ZW_STARTUP_DONE || !dial->peer.extension))
		ret = -EPROTO;
	ret = ret ?: zwk_dial_establish(dial);
	if (ret)
		zwk_record_call_failed(qp, ret);
	zwk_dial_end(qp);
	return ret;
}

static void given_up(struct zwk_qp *qp, bool first)
{
	struct zwk_rendezvous *rendezvous = &qp->rendezvous;

	if (qp->dial)
		zwk_record_call_failed(qp, -ETIMEDOUT);
	zwk_dial_end(qp);
	zwk_record_error(qp, ZWK_UNANSWERED, rendezvous->error);
	if (first)
		zwk_count(qp->device, ZWK_CONNECT_FAILURES, 1);
	if (qp->core.setup.transport == ZW_UC)
		return;
	ibdev_notice_ratelimited(qp->ib->device,
				 "QP %u: no answer from QP %u at [%pI6c]:%u: %s\n",
				 qp->ib->qp_num, qp->attr.dest_qp_num,
				 &rendezvous->remote, peer_port(qp),
				 zwk_cause_of_call(rendezvous->error));
}

/* A request waits. Returns true if it has been given up. */
static bool insist(struct zwk_qp *qp, enum zw_attempt latest)
{
	struct zw_retry *search = &qp->rendezvous.search;
	u64 now = ktime_get_ns(), due;
	bool was_bereft = search->peer_gone;

	switch (zw_retry_next(search, &qp->core, latest, zwk_qp_patience(qp), now)) {
	case ZW_RETRY_GIVEN_UP:
		given_up(qp, !was_bereft);
		return true;
	case ZW_RETRY_CONNECT:
		qp->rendezvous.error = call(qp);
		break;
	case ZW_RETRY_WAIT:
		break;
	}
	due = zw_retry_due(search, &qp->core, qp->dial);
	if (due != ZW_NEVER)
		zwk_engine_wake_by(qp, jiffies + nsecs_to_jiffies(due - now) + 1);
	return false;
}

/* @ret is that of finish_call(), or 0 if there was no call. */
static enum zw_attempt state_of_call(const struct zwk_qp *qp, int ret)
{
	if (qp->dial)
		return qp->dial->requested ? ZW_ATTEMPT_HEARD : ZW_ATTEMPT_PENDING;
	if (ret == -EAGAIN)
		return ZW_ATTEMPT_DEFERRED;
	return ret ? ZW_ATTEMPT_FAILED : ZW_ATTEMPT_NONE;
}

bool zwk_rendezvous_advance(struct zwk_qp *qp)
{
	int ret = qp->dial ? finish_call(qp) : 0;
	bool more = false;

	lockdep_assert_held(&qp->lock);
	if (qp->link || qp->core.state != ZW_IDLE)
		return false;
	if (ret < 0)
		qp->rendezvous.error = ret;
	if (qp->state >= IB_QPS_RTS && zw_sq_head(&qp->core))
		more = insist(qp, state_of_call(qp, ret));
	zw_sq_retire(&qp->core);
	/* Requests that were dropped or local may have filled the queue. */
	return more || (qp->state == IB_QPS_RTS && zw_qp_wants_request(&qp->core) &&
			zwk_ring_posted(&qp->send, qp->core.sq.fetched));
}

static enum zw_answer judge(struct zwk_qp *qp, const struct zw_greeting *greeting,
			    struct socket *sock)
{
	struct sockaddr_storage local, remote;
	struct in6_addr from, to;

	/* With a link, its socket's lock is held, and another may not be taken. */
	if (qp->link || !qp->rendezvous.expecting || qp->core.state != ZW_IDLE ||
	    !net_eq(sock_net(sock->sk), qp->device->net) ||
	    inet_sk(sock->sk)->inet_num != qp->port->number ||
	    sock->sk->sk_bound_dev_if != qp->device->netdev->ifindex ||
	    zwk_socket_names(sock, &local, &remote))
		return ZW_REJECT;
	from = zwk_socket_gid(&remote);
	to = zwk_socket_gid(&local);
	return zw_pairing_answer(&qp->rendezvous.pairing, greeting, (const void *)&from,
				 (const void *)&to, qp->dial && qp->dial->requested);
}

static void accept_call(struct zwk_qp *qp, struct zwk_caller *caller)
{
	struct zw_mpa_params wishes = {};
	int err;

	zwk_socket_set_class(caller->task.sock, qp->attr.ah_attr.grh.traffic_class);
	zwk_settings(&wishes);
	zw_direct_params(&wishes, NULL, NULL);
	err = zwk_caller_accept(caller, qp, &wishes);
	if (err)
		zwk_record_call_failed(qp, err);
}

static enum zw_answer answer_for_qp(struct zwk_caller *caller,
				    const struct zw_greeting *greeting)
{
	struct zwk_qp *qp = zwk_qp_find(greeting->to);
	enum zw_answer answer;

	/* An early call is normal, so the caller reports it if it goes on failing. */
	if (!qp)
		return ZW_REJECT;
	zwk_engine_lock(qp);
	/* The end of an earlier link, or the reply to our call, may be waiting. */
	zwk_engine_run(qp);
	answer = judge(qp, greeting, caller->task.sock);
	if (answer == ZW_ACCEPT || answer == ZW_CONNECT_BACK) {
		zwk_dial_end(qp);
		if (answer == ZW_ACCEPT)
			accept_call(qp, caller);
		else
			qp->rendezvous.error = call(qp);
		zwk_engine_wake(qp);
	}
	zwk_engine_unlock(qp);
	zwk_qp_put(qp);
	return answer;
}

void zwk_rendezvous_answer(struct zwk_caller *caller)
{
	enum zw_answer answer = ZW_REJECT;
	u8 deferral[ZW_DEFERRAL_SIZE];
	struct zw_greeting greeting;

	if (zw_greeting_decode(&greeting, &caller->peer))
		answer = answer_for_qp(caller, &greeting);
	else
		pr_notice_ratelimited("TCP port %u was called by something other than a QP\n",
				      inet_sk(caller->task.sock->sk)->inet_num);
	zw_deferral_encode(deferral);
	zwk_caller_dismiss(caller, deferral,
			   answer == ZW_DEFER || answer == ZW_CONNECT_BACK ? sizeof(deferral) : 0);
}
