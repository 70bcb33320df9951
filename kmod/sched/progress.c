// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* One round of progress on a QP: input, output and completions, within a budget. */
#include <linux/sched/mm.h>

#include "core/waits.h"
#include "kmod/base/compat.h"
#include "kmod/queue/events.h"
#include "kmod/sched/progress.h"
#include "kmod/sched/wake.h"
#include "kmod/tcp/conn.h"
#include "kmod/tcp/keepalive.h"

struct budget {
	u32 input, output;	/* bytes in one round */
	gfp_t gfp;
};

static const struct budget softirq_budget = { ZWK_SOFTIRQ_INPUT, ZWK_SOFTIRQ_OUTPUT, GFP_ATOMIC };
static const struct budget process_budget = { SZ_2M, SZ_256K, GFP_NOIO };

/* This and its like return whether there is more to do at once. */
static bool receive(struct zwk_qp *qp, u32 budget)
{
	struct zw_qp *core = &qp->core;
	struct sock *sk = qp->conn->sk;
	bool broken = sk->sk_state == TCP_CLOSE;

	if (broken)
		zw_rx_reset(core);
	/* A plain peer's requests complete only once we have acknowledged them. */
	if (!zw_qp_is_extended(core))
		inet_csk_exit_pingpong_mode(sk);
	switch (zwk_rx_run(qp, budget)) {
	case ZWK_RX_MORE:
		return true;
	case ZWK_RX_NO_MEMORY:
		zwk_wake_by(qp, jiffies + ZWK_RETRY_TIME);
		return false;
	case ZWK_RX_DONE:
		break;
	}
	/* There may be megabytes of it, which is too much for the callback. */
	if (core->negotiated.early && sock_owned_by_user_nocheck(sk))
		zwk_rx_early(qp);
	if (broken)
		zwk_keepalive_check_error(qp);
	if (!(sk->sk_shutdown & RCV_SHUTDOWN))
		return false;
	/* A stall outlasts a reset: what TCP has acknowledged has succeeded at a plain peer. */
	if (zw_rx_is_faulting(core))
		zwk_wake_at(qp, zw_qp_limit_fault(core, ktime_get_ns()));
	else if (!zw_rx_stalled(core))
		zw_qp_lose(core);
	return false;
}

static bool transmit(struct zwk_qp *qp, u32 budget)
{
	struct zwk_conn *conn = qp->conn;
	bool more = true;

	if (zwk_tx_push(conn)) {
		more = zwk_tx_fill(qp, budget);
		if (!zwk_tx_pending(&conn->tx)) {
			if (!more)
				return false;
		} else if (zwk_tx_push(conn)) {
			return more;
		}
	}
	/* A full socket says when it has room again; a lack of memory does not. */
	if (sk_stream_is_writeable(conn->sk) ||
	    !zwk_tx_pending(&conn->tx))
		zwk_wake_by(qp, jiffies + ZWK_RETRY_TIME);
	return false;
}

static bool prompt_ack(struct zwk_qp *qp, u32 budget)
{
	u64 due = zw_qp_prompt_ack(&qp->core, ktime_get_ns());

	if (!due)
		return transmit(qp, budget);
	/* A jiffy is too long for this. */
	hrtimer_start(&qp->sched.hrtimer, due, HRTIMER_MODE_ABS);
	return false;
}

static void raise_owed(struct zwk_qp *qp)
{
	enum zw_event event = zw_qp_take_event(&qp->core);

	if (event)
		zwk_qp_raise(qp, event);
}

static noinline __flatten bool progress(struct zwk_qp *qp, const struct budget *budget)
{
	struct zwk_conn *conn = qp->conn;
	bool more;

	conn->sk->sk_allocation = budget->gfp |
				  (conn->sk->sk_allocation & __GFP_MEMALLOC);
	if (!zw_qp_is_extended(&qp->core))
		zwk_conn_confirm(conn);
	more = receive(qp, budget->input);
	if (!zw_qp_is_extended(&qp->core))
		zwk_conn_watch_segments(conn);
	if (zw_qp_is_waiting(&qp->core))
		zwk_wake_at(qp, zw_qp_limit_waits(&qp->core, ktime_get_ns()));
	zwk_coalesce_before_sending(qp);
	/* An ack leaves before the completion of the Read that it confirms. */
	if (qp->core.state == ZW_RUNNING)
		more |= transmit(qp, budget->output);
	if (zw_qp_may_prompt_ack(&qp->core))
		more |= prompt_ack(qp, budget->output);
	if (qp->direct.listening && zw_tx_is_open(&qp->core))
		qp->transport->opened(qp);
	zw_sq_retire(&qp->core);
	zwk_coalesce_after_sending(qp);
	if (qp->wq.overrun)
		zw_qp_fail(&qp->core, ZW_ERR_LOCAL);
	zwk_keepalive_watch(qp);
	raise_owed(qp);
	return zwk_wq_publish(qp, zwk_tx_pending(&conn->tx)) || more;
}

bool zwk_progress_in_softirq(struct zwk_qp *qp)
{
	struct mem_cgroup *memcg = set_active_memcg(qp->owner.memcg);
	bool more = progress(qp, &softirq_budget);

	set_active_memcg(memcg);
	return more;
}

bool zwk_progress_in_callback(struct zwk_qp *qp)
{
	bool paused = qp->core.setup.paused, more;

	/* Whoever posts now will ring, and would only wait for us to do the work. */
	qp->core.setup.paused |= qp->wq.send.core.flags & ZW_RING_DOORBELL;
	more = zwk_progress_in_softirq(qp);
	qp->core.setup.paused = paused;
	return more;
}

static void enter_error(struct zwk_qp *qp)
{
	zw_qp_enter_error(&qp->core, ktime_get_ns());
	qp->wq.owes_failure = false;
	zwk_history_stopped(qp);
	raise_owed(qp);
	if (qp->transport->closed)
		qp->transport->closed(qp);
}

bool zwk_progress(struct zwk_qp *qp)
{
	struct zw_qp *core = &qp->core;
	bool more = !qp->conn && qp->transport->advance(qp);

	if (qp->conn) {
		bool was_used;

		more = progress(qp, &process_budget);
		if (core->state == ZW_CLOSING)
			zwk_close_advance(qp);
		if (qp->conn) {
			sk_flush_backlog(qp->conn->sk);
			return more;
		}
		zwk_coalesce_reset(qp);
		was_used = zw_qp_was_used(core);
		more = zw_qp_restart(core);
		if (more)
			qp->transport->conn_lost(qp, was_used);
	}
	if (qp->wq.overrun)
		zw_qp_close(core);
	if (core->state == ZW_IDLE) {
		raise_owed(qp);
	} else {
		enter_error(qp);
		more = false;
	}
	return zwk_wq_publish(qp, false) || more;
}
