// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* One pass of the engine over a QP: input, output and completions, within a budget. */
#include <linux/sched/mm.h>

#include "cm.h"
#include "compat.h"
#include "datagrams.h"
#include "dial.h"
#include "link.h"

#define STALL_TIME	msecs_to_jiffies(ZW_STALL_TIME)

struct budget {
	u32 input, output;	/* bytes in one pass */
	gfp_t gfp;
};

static const struct budget callback_budget = { SZ_128K, SZ_16K, GFP_ATOMIC };
static const struct budget process_budget = { SZ_512K, SZ_256K, GFP_NOIO };

/* Whether the Send with this number has waited @time since it first did. */
static bool has_waited(struct zwk_qp *qp, struct zwk_wait *wait, u32 msn,
		       unsigned long time)
{
	if (!wait->begun || wait->msn != msn)
		*wait = (struct zwk_wait) { jiffies + time, msn, true };
	if (time_after_eq(jiffies, wait->deadline))
		return true;
	zwk_engine_wake_by(qp, wait->deadline);
	return false;
}

static void limit_refusal(struct zwk_qp *qp)
{
	struct zw_qp *core = &qp->core;
	u32 retries = qp->attr.rnr_retry;
	unsigned long time;

	if (!zw_rnr_is_limited(core, retries))
		return;
	/* The current tick may be nearly over. */
	time = retries ? usecs_to_jiffies(retries * zw_ext_retry_time(core)) + 1 : 0;
	if (has_waited(qp, &qp->link->refusal, core->sq.send_msn, time))
		zw_sq_give_up(core, ZW_RECEIVER_NOT_READY);
}

/* This and its like return whether there is more to do at once. */
static bool receive(struct zwk_qp *qp, u32 budget)
{
	struct zw_qp *core = &qp->core;
	struct sock *sk = qp->link->sk;
	bool broken = sk->sk_state == TCP_CLOSE;

	if (broken)
		zw_rx_reset(core);
	/* A plain peer's requests complete only once we have acknowledged them. */
	if (!core->ext.on)
		inet_csk_exit_pingpong_mode(sk);
	switch (zwk_input_run(qp, budget)) {
	case ZWK_INPUT_MORE:
		return true;
	case ZWK_INPUT_NO_MEMORY:
		zwk_engine_wake_by(qp, jiffies + ZWK_RETRY_TIME);
		return false;
	case ZWK_INPUT_DONE:
		break;
	}
	/* There may be megabytes of it, which is too much for the callback. */
	if (core->negotiated.early && sock_owned_by_user_nocheck(sk))
		zwk_input_early(qp);
	if (broken)
		zwk_silence_check_error(qp);
	if (zw_rx_stalled(core) && !broken) {
		if (has_waited(qp, &qp->link->stall, core->rq.msn, STALL_TIME))
			zw_rx_give_up(core);
	} else if (sk->sk_shutdown & RCV_SHUTDOWN) {
		zw_qp_lose(core);
	}
	return false;
}

static bool transmit(struct zwk_qp *qp, u32 budget)
{
	struct zwk_link *link = qp->link;
	bool more = true;

	if (zwk_output_push(link)) {
		more = zwk_output_fill(qp, budget);
		if (!zwk_output_pending(&link->output)) {
			if (!more)
				return false;
		} else if (zwk_output_push(link)) {
			return more;
		}
	}
	/* A full socket says when it has room again; a lack of memory does not. */
	if (sk_stream_is_writeable(link->sk) ||
	    !zwk_output_pending(&link->output))
		zwk_engine_wake_by(qp, jiffies + ZWK_RETRY_TIME);
	return false;
}

static noinline __flatten bool pump(struct zwk_qp *qp, const struct budget *budget)
{
	struct zwk_link *link = qp->link;
	bool more;

	link->sk->sk_allocation = budget->gfp |
				  (link->sk->sk_allocation & __GFP_MEMALLOC);
	if (!qp->core.ext.on)
		zwk_link_confirm(link);
	more = receive(qp, budget->input);
	if (!qp->core.ext.on)
		zwk_link_watch_segments(link);
	if (qp->core.ext.waiting)
		limit_refusal(qp);
	zwk_pace_before_sending(qp);
	/* A report leaves before the completion of the Read that it confirms. */
	if (qp->core.state == ZW_RUNNING)
		more |= transmit(qp, budget->output);
	if (qp->rendezvous.expecting && qp->core.tx.opened)
		zwk_rendezvous_settle(qp);
	zw_sq_retire(&qp->core);
	zwk_pace_after_sending(qp);
	if (qp->overrun)
		zw_qp_fail(&qp->core, ZW_ERR_LOCAL);
	zwk_silence_watch(qp);
	if (qp->owes_established || qp->owes_drained)
		zwk_qp_raise_owed(qp);
	return zwk_queues_publish(qp, zwk_output_pending(&link->output)) || more;
}

bool zwk_pass_in_callback(struct zwk_qp *qp)
{
	struct mem_cgroup *memcg = set_active_memcg(qp->owner.memcg);
	bool paused = qp->core.setup.paused, more;

	/* Whoever posts now will ring, and would only wait for us to do the work. */
	qp->core.setup.paused |= qp->send.flags & ZW_RING_DOORBELL;
	more = pump(qp, &callback_budget);
	qp->core.setup.paused = paused;
	set_active_memcg(memcg);
	return more;
}

static bool pass_unlinked(struct zwk_qp *qp)
{
	switch (qp->core.setup.transport) {
	case ZW_IWARP:
		if (qp->dial)
			zwk_connect_advance(qp);
		return false;
	case ZW_UD:
		return zwk_datagrams_send(qp);
	default:
		return zwk_rendezvous_advance(qp);
	}
}

bool zwk_pass(struct zwk_qp *qp)
{
	struct zw_qp *core = &qp->core;
	bool more = !qp->link && pass_unlinked(qp);

	if (qp->link) {
		bool was_used;

		more = pump(qp, &process_budget);
		if (core->state == ZW_CLOSING)
			zwk_closing_advance(qp);
		if (qp->link) {
			sk_flush_backlog(qp->link->sk);
			return more;
		}
		was_used = zw_qp_was_used(core);
		more = zw_qp_restart(core);
		if (more)
			zwk_rendezvous_again(qp, was_used);
	}
	if (qp->overrun)
		zw_qp_close(core);
	if (core->state == ZW_IDLE) {
		zwk_qp_raise_owed(qp);
	} else {
		if (core->setup.transport != ZW_IWARP)
			zwk_dial_end(qp);
		zwk_qp_enter_error(qp);
		zwk_cm_closed(qp);
		more = false;
	}
	return zwk_queues_publish(qp, false) || more;
}
