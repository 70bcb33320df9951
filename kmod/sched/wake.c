// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "kmod/qp.h"
#include "kmod/sched/wake.h"

static void queue_qp(struct zwk_qp *qp)
{
	struct zwk_sched *sched = &qp->sched;

	if (!zwk_poll_entry_is_polled(&sched->poll) || test_bit(ZWK_POLL_TIMEOUT, &sched->events) ||
	    !zwk_poll_entry_offer(&sched->poll, READ_ONCE(sched->poll_delay)))
		queue_work_on(sched->cpu, sched->queue, &sched->work);
}

void zwk_wake(struct zwk_qp *qp)
{
	set_bit(ZWK_WOKEN, &qp->sched.events);
	/* Pairs with zwk_wake_pending(): one of us sees the other. */
	smp_mb__after_atomic();
	if (!mutex_is_locked(&qp->sched.lock))
		queue_qp(qp);
}

void zwk_wake_for(struct zwk_qp *qp, enum zwk_event event)
{
	test_and_set_bit(event, &qp->sched.events);
	zwk_wake(qp);
}

void zwk_wake_in_softirq(struct zwk_qp *qp)
{
	/* A worker that is coming anyway sends it with the others. */
	if (test_bit(ZWK_WOKEN, &qp->sched.events) || mutex_is_locked(&qp->sched.lock))
		zwk_wake(qp);
	else
		tasklet_schedule(&qp->sched.tasklet);
}

void zwk_wake_by(struct zwk_qp *qp, unsigned long when)
{
	timer_reduce(&qp->sched.timer, when);
}

void zwk_wake_at(struct zwk_qp *qp, u64 due)
{
	if (due != ZW_NEVER)
		zwk_wake_by(qp, jiffies + nsecs_to_jiffies(due - min(due, ktime_get_ns())) + 1);
}

void zwk_wake_pending(struct zwk_qp *qp)
{
	/* Pairs with zwk_wake(). */
	smp_mb();
	if (test_bit(ZWK_WOKEN, &qp->sched.events))
		queue_qp(qp);
}
