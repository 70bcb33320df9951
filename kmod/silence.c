// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Shows TCP's state to the core's rule for a silent peer, and acts on the answer. */
#include <net/tcp.h>

#include "link.h"
#include "settings.h"

/* Sixteen times the usual 200 ms is within ZW_RETRANSMIT_TIME. */
#define BACKOFF_MAX	4

static void apply_silence(struct zwk_link *link)
{
	struct sock *sk = link->sk;
	bool keepalive = link->silence.keepalive;

	WRITE_ONCE(inet_csk(sk)->icsk_user_timeout, link->silence.user_timeout);
	if (keepalive == sock_flag(sk, SOCK_KEEPOPEN))
		return;
	/* What SO_KEEPALIVE does, with the lock in hand. */
	sk->sk_prot->keepalive(sk, keepalive);
	sock_valbool_flag(sk, SOCK_KEEPOPEN, keepalive);
}

void zwk_silence_init(struct zwk_link *link, enum zw_transport service)
{
	struct zw_keepalive keepalive = zw_keepalive_init(&link->silence, service,
							  zwk_settings_peer_timeout());

	tcp_sock_set_keepidle(link->sk, keepalive.idle);
	tcp_sock_set_keepintvl(link->sk, keepalive.interval);
	tcp_sock_set_keepcnt(link->sk, keepalive.count);
	if (link->silence.keepalive)
		sock_set_keepalive(link->sk);
}

static void give_up_peer(struct zwk_qp *qp, int err)
{
	struct zw_qp *core = &qp->core;

	zw_host_count(core, ZW_PEER_TIMEOUTS, 1);
	zwk_record_notice(qp, ZWK_SILENCE, -err);
	qp->link->severed = true;
	if (zw_peer_timeout_is_fatal(core)) {
		zwk_qp_cut_off(qp);
		zw_qp_close(core);
	} else {
		zw_qp_lose(core);
	}
}

static noinline void check_silence(struct zwk_qp *qp, u64 now)
{
	struct zwk_link *link = qp->link;
	struct inet_connection_sock *icsk = inet_csk(link->sk);
	struct zw_tcp_status tcp = {
		.since_ack = jiffies_to_msecs(tcp_jiffies32 - tcp_sk(link->sk)->rcv_tstamp),
		.retransmits = icsk->icsk_retransmits,
		.probes = icsk->icsk_probes_out,
		.recovering = icsk->icsk_ca_state >= TCP_CA_Recovery,
		.unacknowledged = zw_host_tx_unacknowledged(&qp->core),
	};

	/* After an ICMP error, TCP sets its timer by this, and not by the user time-out. */
	if (link->silence.user_timeout && tcp.retransmits && icsk->icsk_backoff > BACKOFF_MAX)
		icsk->icsk_backoff = BACKOFF_MAX;
	if (zw_keepalive_check(&link->silence, &qp->core, &tcp, zwk_qp_patience(qp), now))
		give_up_peer(qp, READ_ONCE(link->sk->sk_err_soft) ?: ETIMEDOUT);
	else
		apply_silence(link);
}

void zwk_silence_watch(struct zwk_qp *qp)
{
	struct zw_peer_watch *silence = &qp->link->silence;
	u64 now;

	if (!zw_keepalive_is_active(silence, &qp->core))
		return;
	now = jiffies64_to_msecs(get_jiffies_64());
	if (now >= silence->next_check)
		check_silence(qp, now);
	if (zw_keepalive_is_active(silence, &qp->core))
		zwk_engine_wake_by(qp, jiffies + msecs_to_jiffies(silence->next_check - now));
}

void zwk_silence_hand_over(struct zwk_link *link)
{
	link->silence.user_timeout = link->silence.peer_timeout;
	apply_silence(link);
}

void zwk_silence_check_error(struct zwk_qp *qp)
{
	int err = READ_ONCE(qp->link->sk->sk_err);

	/* TCP reports a time-out as the last ICMP error, if there was one. */
	if (err && err != ECONNRESET && err != EPIPE && qp->core.state == ZW_RUNNING)
		give_up_peer(qp, err);
}
