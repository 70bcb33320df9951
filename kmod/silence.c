// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Notices a peer that has vanished without a reset. TCP does the timing: keep-alive
 * probes while the connection is idle, and its user time-out in either case.
 */
#include <net/tcp.h>

#include "link.h"
#include "settings.h"

void zwk_silence_init(struct zwk_link *link)
{
	u32 seconds = zwk_settings_peer_timeout();

	link->peer_timeout = seconds * MSEC_PER_SEC;
	if (!seconds)
		return;
	tcp_sock_set_keepidle(link->sk, zw_keepalive_idle(seconds));
	tcp_sock_set_keepintvl(link->sk, zw_keepalive_interval(seconds));
	sock_set_keepalive(link->sk);
}

/* A QP's own time-out is for requests; it would let one lost probe end the link. */
void zwk_silence_set_limit(struct zwk_qp *qp)
{
	struct zw_qp *core = &qp->core;
	u32 limit = 0;

	if (core->setup.service != ZW_IWARP && !zw_sq_is_drained(core) &&
	    zw_host_tx_unacknowledged(core))
		limit = zwk_qp_patience(qp);
	WRITE_ONCE(inet_csk(qp->link->sk)->icsk_user_timeout,
		   limit ?: qp->link->peer_timeout);
}

void zwk_silence_check(struct zwk_qp *qp)
{
	struct zw_qp *core = &qp->core;
	int err = READ_ONCE(qp->link->sk->sk_err);

	/* TCP reports a time-out as the last ICMP error, if there was one. */
	if (!err || err == ECONNRESET || err == EPIPE || core->state != ZW_RUNNING)
		return;
	zw_host_count(core, ZW_PEER_TIMEOUTS, 1);
	zwk_record_notice(qp, ZWK_SILENCE, -err);
	if (zw_silence_is_fatal(core)) {
		zwk_qp_cut_off(qp);
		zw_qp_close(core);
	}
}
