// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Decides what waits for a busy poll. A trip through TCP costs far more than a small
 * message, and so does waking a worker. Three predictions save them:
 *
 *   burst   the program is posting many requests, so they can share a segment
 *   answer  it is about to post, so an ack can ride with that request
 *   poll    it is polling, so no worker need be woken
 *
 * The QP's next run, for whatever reason, does all that waited. A wrong prediction
 * costs the time of WORTH calls like a recent one, which scales with the machine.
 */
#include "kmod/qp.h"
#include "kmod/sched/coalesce.h"
#include "kmod/sched/wake.h"

#define WORTH		16
#define DELAY_MAX	NSEC_PER_MSEC
/* The doorbells of a burst that are answered at once. */
#define STREAK		2
/* Requests that make up for the doorbell and the busy poll which batched them. */
#define BATCH_MIN	4

static u32 delay_for(u64 duration)
{
	return min_t(u64, WORTH * duration, DELAY_MAX);
}

/* Whether the program spends over two thirds of its time at the doorbell. */
static bool follows_closely(const struct zwk_coalesce *state, u64 now)
{
	return now - state->left < state->delay / WORTH / 2;
}

bool zwk_coalesce_batches(struct zwk_qp *qp, u64 now)
{
	struct zwk_coalesce *state = &qp->sched.coalesce;
	struct zw_qp *core = &qp->core;

	state->rang = true;
	state->answer_end = zw_sq_is_drained(core) ? zw_rx_position(core) + ZWK_SOFTIRQ_INPUT : 0;
	if (!follows_closely(state, now))
		state->streak = 0;
	else if (state->streak < STREAK)
		state->streak++;
	/* A doorbell may also be for a receive that a Send is waiting for. */
	if (state->streak < STREAK || core->state != ZW_RUNNING || zw_qp_wants_receive(core) ||
	    !(qp->wq.send.core.flags & ZW_RING_DOORBELL) || !zw_backoff_allows(&state->burst))
		return false;
	state->batching = true;
	state->timed_out = false;
	state->first_batched = zw_sq_fetched(core);
	zwk_wq_publish(qp, true);
	zwk_poll_entry_hold(&qp->sched.poll, state->delay);
	return true;
}

/* A request that closely follows one with no answer yet shows a burst, and more will come. */
bool zwk_coalesce_ulp_batches(struct zwk_qp *qp, u64 now)
{
	struct zwk_coalesce *state = &qp->sched.coalesce;
	bool lone = qp->wq.answered || now - state->left >= state->delay;

	if (!zw_backoff_allows(&state->burst))
		return true;
	zw_backoff_note(&state->burst, lone);
	return !lone;
}

void zwk_coalesce_rang(struct zwk_qp *qp, u64 start, u64 bytes_sent)
{
	struct zwk_coalesce *state = &qp->sched.coalesce;
	u64 now = ktime_get_ns();

	state->delay = delay_for(now - start);
	/* Large requests fill their segments by themselves. */
	state->left = bytes_sent < ZW_ZC_MIN ? now : 0;
}

void zwk_coalesce_polled(struct zwk_qp *qp, u64 start)
{
	struct zwk_coalesce *state = &qp->sched.coalesce;
	u64 now = ktime_get_ns();

	if (state->streak == STREAK)
		state->left = now;
	if (qp->sched.poll_delay)
		zw_backoff_note(&state->poll, true);
	WRITE_ONCE(qp->sched.poll_delay,
		   zw_backoff_allows(&state->poll) ? delay_for(now - start) : 0);
}

void zwk_coalesce_timed_out(struct zwk_qp *qp)
{
	struct zwk_coalesce *state = &qp->sched.coalesce;

	state->timed_out = true;
	if (qp->sched.poll_delay)
		zw_backoff_note(&state->poll, false);
	WRITE_ONCE(qp->sched.poll_delay, 0);
}

bool zwk_coalesce_is_answer(const struct zwk_qp *qp, u32 bytes)
{
	return zw_rx_position(&qp->core) + bytes <= qp->sched.coalesce.answer_end;
}

static void end_batch(struct zwk_qp *qp)
{
	struct zwk_coalesce *state = &qp->sched.coalesce;
	u32 count = zw_ring_posted(&qp->wq.send.core, state->first_batched);

	state->batching = false;
	zw_backoff_note(&state->burst, count >= (state->timed_out ? WORTH : BATCH_MIN));
}

void zwk_coalesce_before_sending(struct zwk_qp *qp)
{
	struct zwk_coalesce *state = &qp->sched.coalesce;
	struct zw_qp *core = &qp->core;

	if (state->batching)
		end_batch(qp);
	if (zw_ext_is_withheld(core)) {
		zw_ext_withhold(core, false);
		zw_backoff_note(&state->answer, zw_send_ring_count(&qp->wq.send.core, core));
	} else if (zw_ext_may_withhold(core)) {
		zw_ext_withhold(core, state->rang && zw_backoff_allows(&state->answer));
		state->rang = false;
	}
}

void zwk_coalesce_after_sending(struct zwk_qp *qp)
{
	if (zw_ext_is_withheld(&qp->core))
		zwk_poll_entry_hold(&qp->sched.poll, qp->sched.coalesce.delay);
}

void zwk_coalesce_reset(struct zwk_qp *qp)
{
	qp->sched.coalesce = (struct zwk_coalesce) {};
	WRITE_ONCE(qp->sched.poll_delay, 0);
}
