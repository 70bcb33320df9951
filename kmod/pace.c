// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Decides what waits on the agenda. A trip through TCP costs far more than a small
 * message, and so does waking a worker. Three bets save them:
 *
 *   burst   the program is posting many requests, so they can share a segment
 *   answer  it is about to post, so a report can ride with that request
 *   visit   it is polling, so no worker need be woken
 *
 * The next run of the engine, for whatever reason, does all that waited. A wrong bet
 * costs the time of WORTH calls like a recent one, which scales with the machine.
 */
#include "link.h"

#define WORTH		16
#define PATIENCE_MAX	NSEC_PER_MSEC
/* The doorbells of a burst that are answered at once. */
#define STREAK		2
/* Requests that make up for the doorbell and the visit which gathered them. */
#define GATHERED_MIN	4
#define PENALTY_MIN	8
#define PENALTY_MAX	8192

static bool bet_is_on(struct zwk_bet *bet)
{
	if (!bet->skip)
		return true;
	bet->skip--;
	return false;
}

static void settle_bet(struct zwk_bet *bet, bool won)
{
	if (won) {
		bet->penalty -= DIV_ROUND_UP(bet->penalty, 32);
	} else {
		bet->penalty = clamp(4 * bet->penalty, PENALTY_MIN, PENALTY_MAX);
		bet->skip = bet->penalty;
	}
}

static u32 patience_for(u64 duration)
{
	return min_t(u64, WORTH * duration, PATIENCE_MAX);
}

/* Whether the program spends over two thirds of its time at the doorbell. */
static bool follows_closely(const struct zwk_pace *pace, u64 now)
{
	return now - pace->left < pace->patience / WORTH / 2;
}

bool zwk_pace_gathers(struct zwk_qp *qp, u64 now)
{
	struct zwk_pace *pace = &qp->link->pace;
	struct zw_qp *core = &qp->core;

	pace->rang = true;
	if (!follows_closely(pace, now))
		pace->streak = 0;
	else if (pace->streak < STREAK)
		pace->streak++;
	/* A doorbell may also be for a receive that a Send is waiting for. */
	if (pace->streak < STREAK || core->state != ZW_RUNNING || core->rq.rnr ||
	    !(qp->send.flags & ZW_RING_DOORBELL) || !bet_is_on(&pace->burst))
		return false;
	pace->gathering = true;
	pace->overdue = false;
	pace->first_gathered = core->sq.fetched;
	zwk_queues_publish(qp, true);
	zwk_item_hold(&qp->item, pace->patience);
	return true;
}

void zwk_pace_rang(struct zwk_qp *qp, u64 start, u64 bytes_sent)
{
	struct zwk_pace *pace = &qp->link->pace;
	u64 now = ktime_get_ns();

	pace->patience = patience_for(now - start);
	/* Large requests fill their segments by themselves. */
	pace->left = bytes_sent < ZW_ZC_MIN ? now : 0;
}

void zwk_pace_visited(struct zwk_qp *qp, u64 start)
{
	struct zwk_pace *pace = &qp->link->pace;
	u64 now = ktime_get_ns();

	if (pace->streak == STREAK)
		pace->left = now;
	if (qp->awaits_visit)
		settle_bet(&pace->visit, true);
	WRITE_ONCE(qp->awaits_visit, bet_is_on(&pace->visit) ? patience_for(now - start) : 0);
}

void zwk_pace_overdue(struct zwk_qp *qp)
{
	struct zwk_pace *pace = &qp->link->pace;

	pace->overdue = true;
	if (qp->awaits_visit)
		settle_bet(&pace->visit, false);
	WRITE_ONCE(qp->awaits_visit, 0);
}

static void end_gathering(struct zwk_qp *qp)
{
	struct zwk_pace *pace = &qp->link->pace;
	u32 count = zwk_ring_posted(&qp->send, pace->first_gathered);

	pace->gathering = false;
	settle_bet(&pace->burst, count >= (pace->overdue ? WORTH : GATHERED_MIN));
}

void zwk_pace_before_sending(struct zwk_qp *qp)
{
	struct zwk_pace *pace = &qp->link->pace;
	struct zw_qp *core = &qp->core;

	if (pace->gathering)
		end_gathering(qp);
	if (core->ext.withheld) {
		core->ext.withheld = false;
		settle_bet(&pace->answer, zwk_ring_posted(&qp->send, core->sq.fetched));
	} else if (zw_ext_may_withhold(core)) {
		core->ext.withheld = pace->rang && bet_is_on(&pace->answer);
		pace->rang = false;
	}
}

void zwk_pace_after_sending(struct zwk_qp *qp)
{
	if (qp->core.ext.withheld)
		zwk_item_hold(&qp->item, qp->link->pace.patience);
}
