// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Decides who runs a QP's core, and for how long.
 *
 * Work is done where it turns up: by the poster at the doorbell, and in the
 * socket's receive callback. Each has a budget, and leaves the rest to a worker,
 * which also takes all bulk input.
 *
 * Sending may process the socket's backlog, and so call us back. That needs the
 * socket to be owned by a process, so the callback runs the core only when it is
 * not. Otherwise it leaves a note, which the owner sees before it goes.
 */
#include <linux/delay.h>
#include <linux/sched/mm.h>
#include <linux/sched/stat.h>
#include <linux/tcp.h>

#include "compat.h"
#include "engine.h"
#include "link.h"
#include "main.h"
#include "removal.h"

/* Bits of zwk_qp.woken */
#define WOKEN		0
#define SEVERED		1
#define OVERDUE		2
#define ABANDONED	3
/* Passes that one caller makes before it gives way. */
#define PASSES		16
#define LONGEST_REST	USEC_PER_MSEC
#define BULK		SZ_32K
#define BULK_FRAMES	32

static void summon(struct zwk_qp *qp)
{
	if (!zwk_item_is_watched(&qp->item) || test_bit(OVERDUE, &qp->woken) ||
	    !zwk_item_offer(&qp->item, READ_ONCE(qp->awaits_visit)))
		queue_work(qp->queue, &qp->work);
}

void zwk_engine_wake(struct zwk_qp *qp)
{
	set_bit(WOKEN, &qp->woken);
	/* Pairs with unlock_qp(): one of us sees the other. */
	smp_mb__after_atomic();
	if (!mutex_is_locked(&qp->lock))
		summon(qp);
}

void zwk_engine_overdue(struct zwk_qp *qp)
{
	test_and_set_bit(OVERDUE, &qp->woken);
	zwk_engine_wake(qp);
}

void zwk_engine_sever(struct zwk_qp *qp)
{
	test_and_set_bit(SEVERED, &qp->woken);
	zwk_engine_wake(qp);
}

void zwk_engine_abandon(struct zwk_qp *qp)
{
	test_and_set_bit(ABANDONED, &qp->woken);
	zwk_engine_wake(qp);
}

void zwk_engine_wake_by(struct zwk_qp *qp, unsigned long when)
{
	timer_reduce(&qp->timer, when);
}

static void lock_link(struct zwk_qp *qp)
{
	if (qp->link)
		lock_sock(qp->link->sk);
}

static void unlock_link(struct zwk_qp *qp)
{
	if (qp->link)
		release_sock(qp->link->sk);
}

/*
 * Whoever holds the lock allocates for the QP's owner, and starts no I/O to do so: the
 * disk may be behind this QP, or behind one that waits for the same worker.
 */
static void locked_qp(struct zwk_qp *qp)
{
	qp->holder.memcg = set_active_memcg(qp->owner.memcg);
	qp->holder.flags = memalloc_noio_save();
}

/* Requests for which no doorbell has been answered may be waiting for a visit. */
static bool has_put_off_work(const struct zwk_qp *qp)
{
	return qp->link && zwk_item_is_watched(&qp->item) &&
	       (qp->link->pace.gathering || test_bit(WOKEN, &qp->woken));
}

void zwk_engine_lock(struct zwk_qp *qp)
{
	mutex_lock(&qp->lock);
	locked_qp(qp);
	lock_link(qp);
	/* A program may post and then disconnect, and expects its requests to have left. */
	if (has_put_off_work(qp))
		zwk_engine_run(qp);
}

/* If this fails, the holder sees any news before it leaves. */
static bool try_lock_qp(struct zwk_qp *qp)
{
	if (!mutex_trylock(&qp->lock))
		return false;
	locked_qp(qp);
	return true;
}

static void unlock_qp(struct zwk_qp *qp)
{
	memalloc_noio_restore(qp->holder.flags);
	set_active_memcg(qp->holder.memcg);
	mutex_unlock(&qp->lock);
	/* Pairs with zwk_engine_wake(). */
	smp_mb();
	if (test_bit(WOKEN, &qp->woken))
		summon(qp);
}

void zwk_engine_unlock(struct zwk_qp *qp)
{
	unlock_link(qp);
	unlock_qp(qp);
}

/*
 * Placing on another CPU leaves this one to TCP, and to the sender if it is local. Small
 * frames are judged by the last one; if that asked for a report, its sender is waiting.
 */
static bool is_worth_a_worker(const struct zwk_qp *qp)
{
	const struct tcp_sock *tcp = tcp_sk(qp->link->sk);
	const struct zw_header *last = &qp->core.rx.header;
	u32 waiting = tcp->rcv_nxt - tcp->copied_seq;

	return (waiting >= BULK || (waiting >= BULK_FRAMES * (last->length + ZW_HEADER_MAX) &&
				    !(last->control & ZW_DDP_ACK_REQ))) &&
	       num_online_cpus() > 1;
}

void zwk_engine_data_ready(struct sock *sk)
{
	struct zwk_qp *qp = sk->sk_user_data;

	if (sock_owned_by_user_nocheck(sk) || qp->core.state != ZW_RUNNING ||
	    is_worth_a_worker(qp) || zwk_pass_in_callback(qp) ||
	    qp->core.state != ZW_RUNNING)
		zwk_engine_wake(qp);
}

/* As on InfiniBand, a QP that was connected by hand fails only if a request times out. */
static bool needs_the_network(const struct zwk_qp *qp)
{
	return qp->core.setup.transport == ZW_IWARP && (qp->link || qp->dial);
}

static void sever(struct zwk_qp *qp)
{
	if (!needs_the_network(qp) && !READ_ONCE(qp->device->gone))
		return;
	if (qp->core.state < ZW_CLOSING || zw_qp_may_restart(&qp->core)) {
		zwk_record_error(qp, READ_ONCE(qp->device->gone) ? ZWK_REMOVAL : ZWK_OUTAGE, 0);
		zwk_qp_cut_off(qp);
	}
	if (qp->link)
		qp->link->severed = true;
	zwk_engine_close(qp, ZWK_ABRUPT);
}

static bool take_news(struct zwk_qp *qp, int bit)
{
	return test_bit(bit, &qp->woken) && test_and_clear_bit(bit, &qp->woken);
}

/* Returns whether there is news again. */
static bool run_pass(struct zwk_qp *qp)
{
	lockdep_assert_held(&qp->lock);
	/* The atomic orders this pass after the news that it answers. */
	take_news(qp, WOKEN);
	zwk_item_withdraw(&qp->item);
	if (take_news(qp, OVERDUE) && qp->link)
		zwk_pace_overdue(qp);
	if (take_news(qp, SEVERED))
		sever(qp);
	if (take_news(qp, ABANDONED)) {
		qp->discarding = true;
		zwk_engine_close(qp, ZWK_ABRUPT);
	}
	if (zwk_pass(qp))
		set_bit(WOKEN, &qp->woken);
	return test_bit(WOKEN, &qp->woken);
}

static void run_passes(struct zwk_qp *qp, int passes)
{
	while (run_pass(qp) && --passes)
		cond_resched();
}

void zwk_engine_run(struct zwk_qp *qp)
{
	run_passes(qp, PASSES);
}

/* For a thread of the program. A quick answer comes while the socket is being released. */
static void run_for_caller(struct zwk_qp *qp, int passes)
{
	run_passes(qp, passes);
	if (test_bit(WOKEN, &qp->woken) || !qp->link || !READ_ONCE(qp->link->sk->sk_backlog.tail))
		return;
	sk_flush_backlog(qp->link->sk);
	if (test_bit(WOKEN, &qp->woken))
		run_passes(qp, passes);
}

static void answer_doorbell(struct zwk_qp *qp)
{
	u64 position = qp->core.tx.position, start;

	if (!qp->link || !zwk_item_is_watched(&qp->item))
		return run_for_caller(qp, PASSES);
	start = ktime_get_ns();
	if (zwk_pace_gathers(qp, start))
		return;
	run_for_caller(qp, PASSES);
	if (qp->link)
		zwk_pace_rang(qp, start, qp->core.tx.position - position);
}

void zwk_engine_doorbell(struct zwk_qp *qp)
{
	if (!try_lock_qp(qp))
		return zwk_engine_wake(qp);
	lock_link(qp);
	answer_doorbell(qp);
	zwk_engine_unlock(qp);
}

/* One pass, since a completion may be waiting for the visitor by then. */
void zwk_engine_visit(struct zwk_qp *qp)
{
	u64 start = ktime_get_ns();

	if (!try_lock_qp(qp))
		return zwk_engine_wake(qp);
	atomic_inc(&qp->item.agenda->visitors);
	lock_link(qp);
	run_for_caller(qp, 1);
	if (qp->link)
		zwk_pace_visited(qp, start);
	unlock_link(qp);
	atomic_dec(&qp->item.agenda->visitors);
	unlock_qp(qp);
}

void zwk_engine_close(struct zwk_qp *qp, enum zwk_urgency urgency)
{
	lockdep_assert_held(&qp->lock);
	zw_qp_close(&qp->core);
	if (qp->link && qp->link->urgency < urgency)
		qp->link->urgency = urgency;
}

void zwk_engine_stop_by(struct zwk_qp *qp, unsigned long deadline)
{
	for (;;) {
		zwk_engine_close(qp, time_before(jiffies, deadline) ? ZWK_ABRUPT :
								      ZWK_NOW);
		zwk_engine_run(qp);
		if (!qp->link)
			return;
		unlock_link(qp);
		usleep_range(1000, 2000);
		lock_link(qp);
	}
}

void zwk_engine_stop(struct zwk_qp *qp)
{
	bool exits = (current->flags & PF_EXITING) && !zwk_qp_is_kernel(qp);

	zwk_engine_stop_by(qp, exits && zw_qp_zc_in_flight(&qp->core) ? zwk_exit_deadline(qp) :
								   jiffies + ZWK_STOP_TIME);
}

void zwk_engine_revoke(struct zwk_qp *qp, const struct zw_mr *region)
{
	zwk_engine_lock(qp);
	/* The confirmation that frees the region may be waiting to be read. */
	zwk_engine_run(qp);
	if (zw_qp_revoke(&qp->core, region)) {
		zwk_record_notice(qp, ZWK_DEREGISTERED, 0);
		zwk_engine_stop(qp);
	}
	zwk_engine_unlock(qp);
}

/*
 * Workers outrank programs, so that one which spins cannot keep its own data waiting. A
 * stream would then starve the programs on this CPU, so its worker rests between passes.
 * Not for kernel consumers, on which reclaim may be waiting.
 */
static bool should_share_cpu(const struct zwk_qp *qp)
{
	return !zwk_qp_is_kernel(qp) && !single_task_running();
}

static void work(struct work_struct *item)
{
	struct zwk_qp *qp = container_of(item, struct zwk_qp, work);
	ktime_t start;

	/* A visitor may have been quicker. */
	if (!test_bit(WOKEN, &qp->woken) || !try_lock_qp(qp))
		return;
	start = ktime_get();
	lock_link(qp);
	run_passes(qp, should_share_cpu(qp) ? 1 : PASSES);
	zwk_engine_unlock(qp);
	if (test_bit(WOKEN, &qp->woken) && should_share_cpu(qp)) {
		u32 rest = min_t(s64, ktime_us_delta(ktime_get(), start) / 2, LONGEST_REST);

		usleep_range(rest, rest + 1);
	}
}

static void timer_expired(struct timer_list *timer)
{
	zwk_engine_wake(container_of(timer, struct zwk_qp, timer));
}

void zwk_engine_init(struct zwk_qp *qp)
{
	mutex_init(&qp->lock);
	qp->queue = zwk_qp_is_kernel(qp) ? zwk_kernel_queue : zwk_engine_queue;
	INIT_WORK(&qp->work, work);
	timer_setup(&qp->timer, timer_expired, 0);
	zwk_queues_publish(qp, false);
}

/* With no link or dial, the work item does not set the timer again. */
void zwk_engine_destroy(struct zwk_qp *qp)
{
	zwk_item_retire(&qp->item);
	timer_delete_sync(&qp->timer);
	cancel_work_sync(&qp->work);
	mutex_destroy(&qp->lock);
}
