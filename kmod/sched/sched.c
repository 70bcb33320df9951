// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Decides who runs a QP's core, and for how long.
 *
 * Work is done where it turns up: by the poster at the doorbell, in a ULP's
 * tasklet, and in the socket's receive callback. Each has a budget, and leaves the
 * rest to a worker, which also takes all bulk input.
 *
 * Sending may process the socket's backlog, and so call us back. That needs the
 * socket to be owned by a process, so the callback runs the core only when it is
 * not. Otherwise it leaves a note, which the owner sees before it goes.
 */
#include <linux/delay.h>
#include <linux/sched/mm.h>
#include <linux/sched/stat.h>
#include <linux/tcp.h>

#include "kmod/base/compat.h"
#include "kmod/base/pools.h"
#include "kmod/queue/cq.h"
#include "kmod/queue/events.h"
#include "kmod/sched/progress.h"
#include "kmod/sched/sched.h"
#include "kmod/sched/wake.h"
#include "kmod/tcp/conn.h"

/* Rounds of progress that one caller makes before it gives way. */
#define ROUNDS		16
/* Nine times the weight of an ordinary program. */
#define SHARING_NICE	(-10)
#define BULK		SZ_32K
#define BULK_FRAMES	32

static void lock_conn(struct zwk_qp *qp)
{
	if (qp->conn)
		lock_sock(qp->conn->sk);
}

static void unlock_conn(struct zwk_qp *qp)
{
	if (qp->conn)
		release_sock(qp->conn->sk);
}

/*
 * Whoever holds the lock allocates for the QP's owner, and starts no I/O to do so: the
 * disk may be behind this QP, or behind one that waits for the same worker.
 */
static void locked_qp(struct zwk_qp *qp)
{
	qp->sched.holder.memcg = set_active_memcg(qp->owner.memcg);
	qp->sched.holder.flags = memalloc_noio_save();
}

/* Requests for which no doorbell has been answered may be waiting for a busy poll. */
static bool has_put_off_work(const struct zwk_qp *qp)
{
	return qp->conn && zwk_poll_entry_is_polled(&qp->sched.poll) &&
	       (qp->sched.coalesce.batching || test_bit(ZWK_WOKEN, &qp->sched.events));
}

void zwk_qp_lock(struct zwk_qp *qp)
{
	mutex_lock(&qp->sched.lock);
	locked_qp(qp);
	lock_conn(qp);
	/* A program may post and then disconnect, and expects its requests to have left. */
	if (has_put_off_work(qp))
		zwk_sched_run(qp);
}

/* If this fails, the holder sees any event before it leaves. */
static bool try_lock_qp(struct zwk_qp *qp)
{
	if (!mutex_trylock(&qp->sched.lock))
		return false;
	locked_qp(qp);
	return true;
}

static void unlock_qp(struct zwk_qp *qp)
{
	memalloc_noio_restore(qp->sched.holder.flags);
	set_active_memcg(qp->sched.holder.memcg);
	mutex_unlock(&qp->sched.lock);
	zwk_wake_pending(qp);
}

void zwk_qp_unlock(struct zwk_qp *qp)
{
	unlock_conn(qp);
	unlock_qp(qp);
}

/*
 * Placing on another CPU leaves this one to TCP, and to the sender if it is local. Small
 * frames are judged by the last one; if that asked for an ack, its sender is waiting.
 * A lone answer has nothing to run beside, and is in place before a worker would wake.
 */
static bool is_worth_a_worker(const struct zwk_qp *qp)
{
	const struct tcp_sock *tcp = tcp_sk(qp->conn->sk);
	const struct zw_header *last = zw_rx_header(&qp->core);
	u32 waiting = tcp->rcv_nxt - tcp->copied_seq;

	return (waiting >= BULK || (waiting >= BULK_FRAMES * (last->length + ZW_HEADER_MAX) &&
				    !(last->control & ZW_DDP_ACK_REQ))) &&
	       !zwk_coalesce_is_answer(qp, waiting) && num_online_cpus() > 1;
}

static void data_ready(struct sock *sk)
{
	struct zwk_qp *qp = sk->sk_user_data;

	if (sock_owned_by_user_nocheck(sk) || qp->core.state != ZW_RUNNING ||
	    is_worth_a_worker(qp) || zwk_progress_in_callback(qp) ||
	    qp->core.state != ZW_RUNNING)
		zwk_wake(qp);
}

/* Without the mutex, only the ring's lock keeps the connection from being freed. */
static struct sock *hold_socket(struct zwk_qp *qp)
{
	struct zwk_conn *conn;
	struct sock *sk;

	spin_lock_irq(&qp->wq.send.lock);
	/* Pairs with zwk_conn_attach(). */
	conn = smp_load_acquire(&qp->conn);
	sk = conn ? conn->sk : NULL;
	if (sk)
		sock_hold(sk);
	spin_unlock_irq(&qp->wq.send.lock);
	return sk;
}

/* Returns whether nothing is left for a worker. */
static bool send_for_ulp(struct zwk_qp *qp)
{
	u64 position = zw_tx_position(&qp->core), start = ktime_get_ns();
	bool more;

	if (qp->core.state != ZW_RUNNING || zwk_coalesce_ulp_batches(qp, start))
		return false;
	more = zwk_progress_in_softirq(qp);
	/* A local request expects no answer. */
	if (zw_tx_position(&qp->core) != position) {
		qp->wq.answered = false;
		zwk_coalesce_rang(qp, start, 0);
	}
	return !more && qp->core.state == ZW_RUNNING;
}

static void answer_ulp(struct tasklet_struct *tasklet)
{
	struct zwk_qp *qp = container_of(tasklet, struct zwk_qp, sched.tasklet);
	struct sock *sk = hold_socket(qp);
	bool done = false;

	if (sk) {
		bh_lock_sock(sk);
		done = !sock_owned_by_user_nocheck(sk) && sk->sk_user_data == qp &&
		       send_for_ulp(qp);
		bh_unlock_sock(sk);
		sock_put(sk);
	}
	if (!done)
		zwk_wake(qp);
}

void zwk_sched_attach(struct zwk_qp *qp, struct zwk_conn *conn,
		      const struct zw_negotiated *negotiated)
{
	zwk_conn_attach(qp, conn, negotiated, data_ready);
	qp->sched.connected_at = jiffies;
	/* The deadline for connecting would wake an idle QP. */
	timer_delete(&qp->sched.timer);
	/* Nothing will announce what has arrived already. */
	zwk_wake(qp);
}

/* As on InfiniBand, a QP that was connected by hand fails only if a request times out. */
static bool needs_the_network(struct zwk_qp *qp)
{
	if (!qp->conn && qp->transport->is_from_cm)
		return qp->transport->is_from_cm(qp);
	return zw_stream_transport(&qp->core) == ZW_IWARP && (qp->conn || qp->active);
}

static void abort_qp(struct zwk_qp *qp)
{
	if (!needs_the_network(qp) && !READ_ONCE(qp->device->gone))
		return;
	if (qp->core.state < ZW_CLOSING || zw_qp_may_restart(&qp->core)) {
		zwk_history_error(qp, READ_ONCE(qp->device->gone) ? ZWK_REMOVAL : ZWK_OUTAGE, 0);
		zwk_qp_cut_off(qp);
	}
	if (qp->conn)
		qp->conn->unreachable = true;
	zwk_sched_close(qp, ZWK_ABRUPT);
}

static bool take_event(struct zwk_qp *qp, enum zwk_event bit)
{
	return test_bit(bit, &qp->sched.events) && test_and_clear_bit(bit, &qp->sched.events);
}

/* Returns whether it has been woken again. */
static bool run_once(struct zwk_qp *qp)
{
	lockdep_assert_held(&qp->sched.lock);
	/* The atomic orders this round after the event that it answers. */
	take_event(qp, ZWK_WOKEN);
	zwk_poll_entry_remove(&qp->sched.poll);
	if (take_event(qp, ZWK_POLL_TIMEOUT) && qp->conn)
		zwk_coalesce_timed_out(qp);
	if (take_event(qp, ZWK_ABORT))
		abort_qp(qp);
	if (take_event(qp, ZWK_DISCARD)) {
		qp->wq.discarding = true;
		zwk_sched_close(qp, ZWK_ABRUPT);
	}
	if (zwk_progress(qp))
		set_bit(ZWK_WOKEN, &qp->sched.events);
	return test_bit(ZWK_WOKEN, &qp->sched.events);
}

static void run(struct zwk_qp *qp, int rounds)
{
	while (run_once(qp) && --rounds)
		cond_resched();
}

void zwk_sched_run(struct zwk_qp *qp)
{
	run(qp, ROUNDS);
}

/* For a thread of the program. A quick answer comes while the socket is being released. */
static void run_for_caller(struct zwk_qp *qp, int rounds)
{
	run(qp, rounds);
	if (test_bit(ZWK_WOKEN, &qp->sched.events) || !qp->conn ||
	    !READ_ONCE(qp->conn->sk->sk_backlog.tail))
		return;
	sk_flush_backlog(qp->conn->sk);
	if (test_bit(ZWK_WOKEN, &qp->sched.events))
		run(qp, rounds);
}

static void answer_doorbell(struct zwk_qp *qp)
{
	u64 position = zw_tx_position(&qp->core), start;

	if (!qp->conn || !zwk_poll_entry_is_polled(&qp->sched.poll))
		return run_for_caller(qp, ROUNDS);
	start = ktime_get_ns();
	if (zwk_coalesce_batches(qp, start))
		return;
	run_for_caller(qp, ROUNDS);
	if (qp->conn)
		zwk_coalesce_rang(qp, start, zw_tx_position(&qp->core) - position);
}

void zwk_sched_doorbell(struct zwk_qp *qp)
{
	if (!try_lock_qp(qp))
		return zwk_wake(qp);
	lock_conn(qp);
	answer_doorbell(qp);
	zwk_qp_unlock(qp);
}

/* One round, since a completion may be waiting for the poller by then. */
void zwk_sched_busy_poll(struct zwk_qp *qp)
{
	u64 start = ktime_get_ns();

	/* Another thread may have been quicker. */
	if (!zwk_poll_entry_remove(&qp->sched.poll))
		return;
	if (!try_lock_qp(qp))
		return zwk_wake(qp);
	zwk_poll_entry_count_poller(&qp->sched.poll, 1);
	lock_conn(qp);
	run_for_caller(qp, 1);
	if (qp->conn)
		zwk_coalesce_polled(qp, start);
	unlock_conn(qp);
	zwk_poll_entry_count_poller(&qp->sched.poll, -1);
	unlock_qp(qp);
}

static bool has_early_requests(struct zwk_qp *qp)
{
	return needs_the_network(qp) && zw_qp_has_early_requests(&qp->core) &&
	       time_before(jiffies, qp->sched.connected_at + msecs_to_jiffies(ZW_FIRST_SEND_TIME));
}

void zwk_sched_send_early_requests(struct zwk_qp *qp)
{
	if (zwk_qp_is_ulp(qp))
		return;
	zwk_qp_lock(qp);
	while (has_early_requests(qp)) {
		zwk_qp_unlock(qp);
		usleep_range(100, 200);
		zwk_qp_lock(qp);
		zwk_sched_run(qp);
	}
	zwk_qp_unlock(qp);
}

void zwk_sched_close(struct zwk_qp *qp, enum zwk_urgency urgency)
{
	lockdep_assert_held(&qp->sched.lock);
	zw_qp_close(&qp->core);
	if (qp->conn && qp->conn->urgency < urgency)
		qp->conn->urgency = urgency;
}

void zwk_sched_stop_by(struct zwk_qp *qp, unsigned long deadline)
{
	for (;;) {
		zwk_sched_close(qp, time_before(jiffies, deadline) ? ZWK_ABRUPT : ZWK_NOW);
		zwk_sched_run(qp);
		if (!qp->conn)
			return;
		unlock_conn(qp);
		usleep_range(1000, 2000);
		lock_conn(qp);
	}
}

/*
 * uverbs destroys an exiting process's QPs one by one, in one thread. So the first closes
 * all of its context's, and they wait for their zero-copy pages side by side.
 */
static unsigned long exit_deadline(struct zwk_qp *first)
{
	struct zwk_ucontext *context = first->context;
	unsigned long number;
	struct zwk_qp *qp;

	if (context->exit_deadline)
		return context->exit_deadline;
	context->exit_deadline = get_jiffies_64() + ZWK_STOP_TIME;
	zwk_for_each_qp(qp, first->device, number) {
		if (qp->context == context)
			zwk_wake_for(qp, ZWK_DISCARD);
		cond_resched();
	}
	return context->exit_deadline;
}

void zwk_sched_stop(struct zwk_qp *qp)
{
	bool exits = (current->flags & PF_EXITING) && qp->context;

	zwk_sched_stop_by(qp, exits && zw_qp_zc_in_flight(&qp->core) ? exit_deadline(qp) :
			  jiffies + ZWK_STOP_TIME);
}

void zwk_sched_revoke(struct zwk_qp *qp, const struct zw_mr *region)
{
	zwk_qp_lock(qp);
	/* The ack that frees the region may be waiting to be read. */
	zwk_sched_run(qp);
	if (zw_qp_revoke(&qp->core, region)) {
		zwk_history_notice(qp, ZWK_DEREGISTERED, 0);
		zwk_sched_stop(qp);
	}
	zwk_qp_unlock(qp);
}

/* Not for ULPs, on which reclaim may be waiting. */
static bool should_share_cpu(const struct zwk_qp *qp)
{
	return !zwk_qp_is_ulp(qp) && !single_task_running();
}

/* Returns whether there is more for a worker to do. */
static bool take_turn(struct zwk_qp *qp)
{
	/* A polling thread may have been quicker. */
	if (!test_bit(ZWK_WOKEN, &qp->sched.events) || !try_lock_qp(qp))
		return false;
	lock_conn(qp);
	run(qp, should_share_cpu(qp) ? 1 : ROUNDS);
	zwk_qp_unlock(qp);
	return test_bit(ZWK_WOKEN, &qp->sched.events);
}

/*
 * Workers outrank programs, so that one which spins cannot keep its own data waiting. A
 * stream would then starve the programs on this CPU. So after its first round a worker goes
 * on at a rank that leaves them a share, much as a softirq goes on in ksoftirqd.
 */
static void work(struct work_struct *item)
{
	struct zwk_qp *qp = container_of(item, struct zwk_qp, sched.work);
	int nice = task_nice(current), turns = ROUNDS;

	if (!take_turn(qp) || !should_share_cpu(qp))
		return;
	set_user_nice(current, max(nice, SHARING_NICE));
	do
		cond_resched();
	while (take_turn(qp) && --turns && should_share_cpu(qp));
	set_user_nice(current, nice);
}

static void timer_expired(struct timer_list *timer)
{
	zwk_wake(container_of(timer, struct zwk_qp, sched.timer));
}

static enum hrtimer_restart hrtimer_expired(struct hrtimer *timer)
{
	zwk_wake(container_of(timer, struct zwk_qp, sched.hrtimer));
	return HRTIMER_NORESTART;
}

void zwk_sched_init(struct zwk_qp *qp, struct zwk_cq *send_cq, struct zwk_cq *recv_cq)
{
	mutex_init(&qp->sched.lock);
	if (qp->context)
		zwk_poll_entry_init(&qp->sched.poll, qp->ib->qp_num, send_cq, recv_cq);
	qp->sched.queue = zwk_qp_is_ulp(qp) ? zwk_ulp_wq : zwk_user_wq;
	qp->sched.cpu = zwk_cpu_of_cqs(send_cq, recv_cq);
	INIT_WORK(&qp->sched.work, work);
	tasklet_setup(&qp->sched.tasklet, answer_ulp);
	timer_setup(&qp->sched.timer, timer_expired, 0);
	hrtimer_setup(&qp->sched.hrtimer, hrtimer_expired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	zwk_wq_publish(qp, false);
}

/* Stopping has taken its connection and its iw_cm id, so no run sets a timer again. */
void zwk_sched_destroy(struct zwk_qp *qp)
{
	zwk_poll_entry_disable(&qp->sched.poll);
	tasklet_kill(&qp->sched.tasklet);
	timer_delete_sync(&qp->sched.timer);
	hrtimer_cancel(&qp->sched.hrtimer);
	cancel_work_sync(&qp->sched.work);
	mutex_destroy(&qp->sched.lock);
}
