// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Shows TCP's state to the core's rule for a silent peer, and acts on the answer. */
#include <net/tcp.h>

#include "kmod/base/params.h"
#include "kmod/queue/events.h"
#include "kmod/sched/wake.h"
#include "kmod/tcp/conn.h"
#include "kmod/tcp/keepalive.h"

/* Sixteen times the usual 200 ms is within ZW_RETRANSMIT_TIME. */
#define BACKOFF_MAX	4

static void apply_keepalive(struct zwk_conn *conn)
{
	struct sock *sk = conn->sk;
	bool keepalive = conn->keepalive.keepalive;

	WRITE_ONCE(inet_csk(sk)->icsk_user_timeout, conn->keepalive.user_timeout);
	if (keepalive == sock_flag(sk, SOCK_KEEPOPEN))
		return;
	/* What SO_KEEPALIVE does, with the lock in hand. */
	sk->sk_prot->keepalive(sk, keepalive);
	sock_valbool_flag(sk, SOCK_KEEPOPEN, keepalive);
}

void zwk_keepalive_init(struct zwk_conn *conn, enum zw_transport transport)
{
	struct zw_keepalive keepalive = zw_keepalive_init(&conn->keepalive, transport,
							  zwk_param_peer_timeout());

	tcp_sock_set_keepidle(conn->sk, keepalive.idle);
	tcp_sock_set_keepintvl(conn->sk, keepalive.interval);
	tcp_sock_set_keepcnt(conn->sk, keepalive.count);
	if (conn->keepalive.keepalive)
		sock_set_keepalive(conn->sk);
}

static void give_up_peer(struct zwk_qp *qp, int err)
{
	struct zw_qp *core = &qp->core;

	zw_host_count(core, ZW_PEER_TIMEOUTS, 1);
	zwk_history_notice(qp, ZWK_PEER_TIMEOUT, -err);
	qp->conn->unreachable = true;
	/* A ULP needs its failed request before the disconnect; see zwk_qp_cut_off(). */
	if (zw_peer_timeout_is_fatal(core) || (core->setup.from_cm && zwk_qp_is_ulp(qp))) {
		zwk_qp_cut_off(qp);
		zw_qp_close(core);
	} else {
		zw_qp_lose(core);
	}
}

static noinline void check_keepalive(struct zwk_qp *qp, u64 now)
{
	struct zwk_conn *conn = qp->conn;
	struct inet_connection_sock *icsk = inet_csk(conn->sk);
	struct zw_tcp_status tcp = {
		.since_ack = jiffies_to_msecs(tcp_jiffies32 - tcp_sk(conn->sk)->rcv_tstamp),
		.retransmits = icsk->icsk_retransmits,
		.probes = icsk->icsk_probes_out,
		.recovering = icsk->icsk_ca_state >= TCP_CA_Recovery,
		.unacknowledged = zw_host_tx_unacknowledged(&qp->core),
	};

	/* After an ICMP error, TCP sets its timer by this, and not by the user time-out. */
	if (conn->keepalive.user_timeout && tcp.retransmits && icsk->icsk_backoff > BACKOFF_MAX)
		icsk->icsk_backoff = BACKOFF_MAX;
	if (zw_keepalive_check(&conn->keepalive, &qp->core, &tcp, zw_qp_timeout(&qp->core), now))
		give_up_peer(qp, READ_ONCE(conn->sk->sk_err_soft) ?: ETIMEDOUT);
	else
		apply_keepalive(conn);
}

void zwk_keepalive_watch(struct zwk_qp *qp)
{
	struct zw_peer_watch *keepalive = &qp->conn->keepalive;
	u64 now;

	if (!zw_keepalive_is_active(keepalive, &qp->core))
		return;
	now = jiffies64_to_msecs(get_jiffies_64());
	if (now >= keepalive->next_check)
		check_keepalive(qp, now);
	if (zw_keepalive_is_active(keepalive, &qp->core))
		zwk_wake_by(qp, jiffies + msecs_to_jiffies(keepalive->next_check - now));
}

void zwk_keepalive_hand_over(struct zwk_conn *conn)
{
	conn->keepalive.user_timeout = conn->keepalive.peer_timeout;
	apply_keepalive(conn);
}

void zwk_keepalive_check_error(struct zwk_qp *qp)
{
	int err = READ_ONCE(qp->conn->sk->sk_err);

	/* TCP reports a time-out as the last ICMP error, if there was one. */
	if (err && err != ECONNRESET && err != EPIPE && qp->core.state == ZW_RUNNING)
		give_up_peer(qp, err);
}
