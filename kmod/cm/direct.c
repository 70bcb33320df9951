// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Makes the TCP connection for two QPs that were connected by hand, by the core's rules. */
#include <net/tcp.h>

#include "kmod/base/params.h"
#include "kmod/cm/active.h"
#include "kmod/cm/direct.h"
#include "kmod/cm/passive.h"
#include "kmod/cm/qpn_port.h"
#include "kmod/sched/progress.h"
#include "kmod/sched/wake.h"

static bool is_looped(struct zwk_qp *qp)
{
	return qp->direct.pairing.greeting.to == qp->ib->qp_num &&
	       zwk_gids_include(qp->device, &qp->direct.remote);
}

static u16 peer_port(const struct zwk_qp *qp)
{
	return zw_port_of(qp->port->range, qp->direct.pairing.greeting.to);
}

static void stop_listening(struct zwk_qp *qp)
{
	if (!qp->direct.listening)
		return;
	zwk_port_unlisten(qp->direct.listening);
	qp->direct.listening = NULL;
}

static int start_listening(struct zwk_qp *qp)
{
	struct zwk_port *port;

	if (qp->direct.listening || is_looped(qp))
		return 0;
	port = zwk_port_listen(qp->port, qp->direct.local.ifindex);
	if (IS_ERR(port))
		return zwk_refuse(qp->ib->device, PTR_ERR(port),
				  "cannot listen on TCP port %u of %pI6c: %pe", qp->port->number,
				  &qp->direct.local.address, port);
	qp->direct.listening = port;
	return 0;
}

int zwk_direct_prepare(struct zwk_qp *qp, const struct ib_qp_attr *attr)
{
	struct zwk_direct *direct = &qp->direct;
	struct zw_pairing *pairing = &direct->pairing;
	int err;

	err = zwk_resolve_path(qp->device, &attr->ah_attr, false, &direct->local, &direct->remote);
	if (err)
		return err;
	pairing->local = zwk_gid_of(&direct->local.address);
	pairing->remote = zwk_gid_of(&direct->remote);
	zw_pairing_begin(pairing, qp->core.type, qp->core.setup.xrc, qp->ib->qp_num,
			 attr->dest_qp_num, get_random_u64());
	direct->caller = zwk_ibcm_pair(qp, attr->rq_psn);
	err = direct->caller == ZWK_WE_CALL ? 0 : start_listening(qp);
	if (err)
		return err;
	direct->av = attr->ah_attr;
	direct->av.grh.sgid_attr = NULL;
	return 0;
}

static void call_peer(struct zwk_qp *qp)
{
	struct zwk_direct *direct = &qp->direct;
	struct zwk_route route = {
		.net = qp->device->net,
		.ifindex = direct->local.ifindex,
		.traffic_class = qp->direct.av.grh.traffic_class,
		.looped = is_looped(qp),
	};
	u8 buffer[ZW_GREETING_SIZE];
	struct zw_mpa_params params = {};

	zwk_sock_address(&route.local, &direct->local.address, 0, route.ifindex);
	zwk_sock_address(&route.remote, &direct->remote, peer_port(qp), route.ifindex);
	zwk_params(&params);
	zw_direct_params(&params, &direct->pairing.greeting, buffer);
	direct->error = zwk_active_start(qp, route.looped ? ZW_CONNECT_LOOP : ZW_CONNECT_DIRECT,
					 &route, &params);
	if (direct->error)
		zwk_history_attempt_failed(qp, direct->error);
}

void zwk_direct_begin(struct zwk_qp *qp)
{
	qp->sched.connected_at = jiffies;
	if (qp->direct.caller != ZWK_PEER_CALLS)
		call_peer(qp);
}

static void conn_lost(struct zwk_qp *qp, bool was_used)
{
	qp->direct.error = -ECONNRESET;
	qp->direct.caller = ZWK_EITHER_CALLS;
	zwk_ibcm_lose(qp);
	if (zw_retry_restart(&qp->direct.retry, &qp->core, was_used))
		start_listening(qp);
}

static void attempt_failed(struct zwk_qp *qp, int err)
{
	/* Or its requests would be checked against what no connection has negotiated. */
	qp->core.setup.from_cm = false;
	zwk_history_attempt_failed(qp, err);
}

/* Returns -EINPROGRESS, 0 if the QP has its connection, or an errno. */
static int finish_attempt(struct zwk_qp *qp)
{
	int err = zwk_active_advance(qp->active);

	if (err == -EINPROGRESS)
		return err;
	if (!err) {
		zwk_ibcm_prepare(qp);
		err = zwk_active_establish(qp->active);
	}
	if (err) {
		qp->direct.error = err;
		attempt_failed(qp, err);
	}
	zwk_active_end(qp);
	return err;
}

static void log_no_answer(struct zwk_qp *qp)
{
	struct zwk_direct *direct = &qp->direct;

	ibdev_notice_ratelimited(qp->ib->device,
				 "QP %u: no answer from QP %u at [%pI6c]:%u: %s%s\n",
				 qp->ib->qp_num, direct->pairing.greeting.to,
				 &direct->remote, peer_port(qp),
				 zwk_reason_of_attempt(direct->error),
				 zwk_gid_advice(&direct->remote));
}

/* The peer has said that it listens. Unless it now wants to call back, it has gone. */
static void only_call_failed(struct zwk_qp *qp)
{
	qp->direct.caller = ZWK_EITHER_CALLS;
	start_listening(qp);
	if (qp->direct.error == -EAGAIN)
		return;
	log_no_answer(qp);
	zwk_ibcm_lose(qp);
}

static void give_up(struct zwk_qp *qp, bool first)
{
	struct zwk_direct *direct = &qp->direct;

	if (qp->active)
		zwk_history_attempt_failed(qp, -ETIMEDOUT);
	zwk_active_end(qp);
	zwk_history_error(qp, ZWK_UNANSWERED, direct->error);
	if (first)
		zwk_count(qp->device, ZWK_CONNECT_FAILURES, 1);
	zwk_ibcm_lose(qp);
	if (qp->core.setup.transport != ZW_UC)
		log_no_answer(qp);
}

static bool advance(struct zwk_qp *qp)
{
	struct zw_retry *retry = &qp->direct.retry;
	int err = qp->active ? finish_attempt(qp) : 0;
	bool was_gone = retry->peer_gone;
	enum zw_retry_step step;

	lockdep_assert_held(&qp->sched.lock);
	if (qp->conn || qp->core.state != ZW_IDLE)
		return false;
	if (qp->direct.caller == ZWK_WE_CALL && !qp->active)
		only_call_failed(qp);
	if (zwk_ibcm_is_overdue(qp)) {
		qp->direct.error = qp->direct.error ?: -ETIMEDOUT;
		log_no_answer(qp);
		zwk_ibcm_lose(qp);
	}

	step = zw_direct_step(retry, &qp->core, qp->active ? &qp->active->core : NULL, err,
			      ktime_get_ns());
	if (step == ZW_RETRY_GIVEN_UP)
		give_up(qp, !was_gone);
	else if (step == ZW_RETRY_CONNECT)
		call_peer(qp);
	zwk_wake_at(qp, zw_retry_due(retry, &qp->core, qp->active));
	zw_sq_retire(&qp->core);
	zwk_ibcm_advance(qp);
	return step == ZW_RETRY_GIVEN_UP || zw_send_ring_has_more(&qp->wq.send.core, &qp->core);
}

static void closed(struct zwk_qp *qp)
{
	zwk_active_end(qp);
	stop_listening(qp);
	zwk_ibcm_lose(qp);
	zwk_ibcm_advance(qp);
}

const struct zwk_transport zwk_direct_transport = {
	.advance = advance,
	.closed = closed,
	.opened = stop_listening,
	.conn_lost = conn_lost,
	.is_from_cm = zwk_ibcm_manages,
};

static enum zw_answer decide(struct zwk_qp *qp, const struct zw_greeting *greeting,
			     struct socket *sock)
{
	struct sockaddr_storage local, remote;
	struct in6_addr from, to;

	/* With a connection, its socket's lock is held, and another may not be taken. */
	if (qp->conn || !qp->direct.listening || qp->core.state != ZW_IDLE ||
	    !net_eq(sock_net(sock->sk), qp->device->net) ||
	    inet_sk(sock->sk)->inet_num != qp->port->number ||
	    sock->sk->sk_bound_dev_if != qp->direct.local.ifindex ||
	    zwk_sock_names(sock, &local, &remote))
		return ZW_REJECT;
	from = zwk_sock_gid(&remote);
	to = zwk_sock_gid(&local);
	return zw_pairing_answer(&qp->direct.pairing, greeting, (const void *)&from,
				 (const void *)&to, qp->active && qp->active->core.requested);
}

static void accept_peer(struct zwk_qp *qp, struct zwk_passive *passive)
{
	struct zw_mpa_params params = {};
	int err;

	zwk_sock_set_class(passive->work.sock, qp->direct.av.grh.traffic_class);
	zwk_params(&params);
	zw_direct_params(&params, NULL, NULL);
	zwk_ibcm_prepare(qp);
	err = zwk_passive_accept(passive, qp, &params);
	if (err)
		attempt_failed(qp, err);
}

static enum zw_answer answer_for_qp(struct zwk_passive *passive,
				    const struct zw_greeting *greeting)
{
	struct zwk_qp *qp = zwk_qp_find(greeting->to);
	enum zw_answer answer;

	/* An early request is normal, so its sender reports it if it goes on failing. */
	if (!qp)
		return ZW_REJECT;
	zwk_qp_lock(qp);
	/* The end of an earlier connection, or the reply to our request, may be waiting. */
	zwk_sched_run(qp);
	answer = decide(qp, greeting, passive->work.sock);
	if (answer == ZW_ACCEPT || answer == ZW_CONNECT_BACK) {
		zwk_active_end(qp);
		if (answer == ZW_ACCEPT)
			accept_peer(qp, passive);
		else
			call_peer(qp);
		zwk_wake(qp);
	}
	zwk_qp_unlock(qp);
	zwk_qp_put(qp);
	return answer;
}

void zwk_direct_answer(struct zwk_passive *passive)
{
	enum zw_answer answer = ZW_REJECT;
	u8 deferral[ZW_DEFERRAL_SIZE];
	struct zw_greeting greeting;

	if (zw_greeting_decode(&greeting, &passive->peer))
		answer = answer_for_qp(passive, &greeting);
	else
		pr_notice_ratelimited("TCP port %u was called by something other than a QP\n",
				      inet_sk(passive->work.sock->sk)->inet_num);
	zw_deferral_encode(deferral);
	zwk_passive_end(passive, deferral,
			answer == ZW_DEFER || answer == ZW_CONNECT_BACK ? sizeof(deferral) : 0);
}
