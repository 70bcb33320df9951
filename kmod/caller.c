// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * One host's requests are announced in the order of its connections, because programs
 * pair their QPs up by it. A slow one holds up only that host's, and only briefly.
 * While the program's backlog is full, the first of each host is announced repeatedly.
 */
#include <net/inet_connection_sock.h>
#include <net/ipv6.h>

#include "caller.h"
#include "dial.h"
#include "link.h"
#include "settings.h"

#define TURN_TIME	msecs_to_jiffies(ZW_TURN_TIME)
#define LONGEST_PAUSE	(HZ / 10)

/* A caller's zwk_task.news */
enum { NO_NEWS, QUEUED, BACKLOG_FULL };

static struct zwk_caller *caller_of(struct zwk_task *task)
{
	return container_of(task, struct zwk_caller, task);
}

static void put_acceptor(struct zwk_acceptor *acceptor)
{
	if (acceptor && refcount_dec_and_test(&acceptor->refs))
		kfree(acceptor);
}

/* The jiffies for which it still holds up later callers from its host. */
static long turn_left(const struct zwk_caller *caller)
{
	if (READ_ONCE(caller->result) == ZW_STARTUP_MORE)
		return caller->since + TURN_TIME - jiffies;
	/* iw_cm may drop a request without a word. */
	if (READ_ONCE(caller->announced))
		return READ_ONCE(caller->announced_at) + TURN_TIME - jiffies;
	return TURN_TIME;
}

/* The jiffies for which it should still wait for those before it. */
static long time_to_turn(struct zwk_caller *caller)
{
	struct zwk_acceptor *acceptor = caller->acceptor;
	struct zwk_caller *other = caller;
	long wait = 0;

	spin_lock(&acceptor->lock);
	list_for_each_entry_continue_reverse(other, &acceptor->line, node) {
		if (ipv6_addr_equal(&other->from, &caller->from))
			wait = turn_left(other);
		if (wait > 0)
			break;
	}
	/* Once announced it can be claimed, and must then not be woken. */
	caller->waiting = wait > 0;
	spin_unlock(&acceptor->lock);
	return wait;
}

/* Afterwards no other caller wakes this one. */
static void leave_line(struct zwk_caller *caller)
{
	struct zwk_acceptor *acceptor = caller->acceptor;
	struct zwk_caller *other = caller;

	spin_lock(&acceptor->lock);
	list_for_each_entry_continue(other, &acceptor->line, node) {
		if (ipv6_addr_equal(&other->from, &caller->from)) {
			if (other->waiting)
				zwk_task_wake(&other->task);
			break;
		}
	}
	list_del_init(&caller->node);
	spin_unlock(&acceptor->lock);
}

static long announce_later(struct zwk_caller *caller)
{
	WRITE_ONCE(caller->announced, false);
	caller->pause = min_t(unsigned long, 2 * caller->pause + 1, LONGEST_PAUSE);
	return caller->pause;
}

/* Sets *@queued, or returns as a task does. */
static long take_news(struct zwk_caller *caller, long left, bool *queued)
{
	int news = xchg(&caller->task.news, NO_NEWS);

	*queued = news == QUEUED;
	return news == BACKLOG_FULL ? announce_later(caller) : left;
}

/* Returns as a task does. */
static long advance(struct zwk_caller *caller, long left)
{
	struct zwk_acceptor *acceptor = caller->acceptor;
	long wait;
	int err;

	if (caller->result == ZW_STARTUP_MORE)
		caller->result = zwk_socket_read_startup(caller->task.sock,
							 &caller->peer);
	if (caller->result == ZW_STARTUP_MORE)
		return READ_ONCE(caller->evicted) ? ZWK_TASK_DONE : left;
	if (caller->result < 0 || !acceptor->announce)
		return ZWK_TASK_DONE;
	wait = time_to_turn(caller);
	if (wait > 0)
		return wait;
	err = acceptor->announce(acceptor, caller);
	if (err)
		return err == -EAGAIN ? announce_later(caller) : ZWK_TASK_DONE;
	WRITE_ONCE(caller->announced_at, jiffies);
	WRITE_ONCE(caller->announced, true);
	return left;
}

static long caller_run(struct zwk_task *task)
{
	struct zwk_caller *caller = caller_of(task);
	long left = caller->since + ZWK_STARTUP_TIME - jiffies;
	long next = left > 0 ? left : ZWK_TASK_DONE;
	bool queued = false;

	if (!caller->acceptor)
		return next;
	if (left > 0)
		next = caller->announced ? take_news(caller, left, &queued) :
					   advance(caller, left);
	if (next == ZWK_TASK_DONE && caller->result == ZW_STARTUP_MORE)
		pr_notice_ratelimited("%pI6c connected, but sent no request in time\n",
				      &caller->from);
	if (queued || next == ZWK_TASK_DONE)
		leave_line(caller);
	if (queued) {
		put_acceptor(caller->acceptor);
		caller->acceptor = NULL;
	}
	return next;
}

/* Only now has the task let go of its socket, so that a QP can have it. */
static void caller_end(struct zwk_task *task)
{
	struct zwk_caller *caller = caller_of(task);

	if (caller->acceptor && caller->acceptor->answer &&
	    caller->result == ZW_STARTUP_DONE)
		caller->acceptor->answer(caller);
	else
		zwk_caller_dismiss(caller, NULL, 0);
}

static const struct zwk_task_ops caller_ops = {
	.run = caller_run,
	.free = caller_end,
};

bool zwk_caller_queued(unsigned long id, bool queued)
{
	return zwk_task_tell(id, &caller_ops, queued ? QUEUED : BACKLOG_FULL);
}

struct zwk_caller *zwk_caller_claim(unsigned long id)
{
	struct zwk_task *task = zwk_task_claim(id, &caller_ops);

	return task ? caller_of(task) : NULL;
}

int zwk_caller_accept(struct zwk_caller *caller, struct zwk_qp *qp,
		      const struct zw_mpa_params *wishes)
{
	u8 frame[ZW_STARTUP_MAX];
	struct zw_negotiated terms;
	struct zwk_link *link;
	int err;

	zwk_record_called(qp, caller->task.sock);
	link = zwk_link_create(caller->task.sock);
	if (IS_ERR(link))
		return PTR_ERR(link);
	err = zwk_socket_adopt(link->sock, &qp->owner) ?:
	      zwk_socket_send_startup(link->sock, frame,
				      zw_startup_accept(&caller->peer, wishes,
							&terms, frame));
	if (err) {
		/* The caller keeps its socket, for the rejection. */
		zwk_link_cancel(link);
		return err;
	}
	caller->task.sock = NULL;
	zwk_link_attach(qp, link, &terms);
	return 0;
}

static int reject(struct zwk_caller *caller, const void *private_data, u8 length)
{
	struct zw_mpa_params wishes = {
		.private_data = private_data,
		.private_length = length,
	};
	u8 frame[ZW_STARTUP_MAX];

	if (caller->result != ZW_STARTUP_DONE)
		return 0;
	zwk_settings(&wishes);
	return zwk_socket_send_startup(caller->task.sock, frame,
				       zw_startup_reject(&caller->peer, &wishes,
							 frame));
}

int zwk_caller_dismiss(struct zwk_caller *caller, const void *private_data,
		       u8 length)
{
	int err = 0;

	/* It never ran, it was claimed at once, or the module is going. */
	if (!list_empty(&caller->node)) {
		leave_line(caller);
		cancel_delayed_work_sync(&caller->task.work);
	}
	if (caller->task.sock) {
		err = reject(caller, private_data, length);
		zwk_socket_close(caller->task.sock);
	}
	put_acceptor(caller->acceptor);
	kfree(caller);
	return err;
}

/* Returns false, and leaves the socket alone, if there is no memory. */
static bool start_caller(struct zwk_acceptor *acceptor, struct socket *sock)
{
	struct sockaddr_storage local, remote;
	struct zwk_caller *caller;

	if (zwk_socket_names(sock, &local, &remote)) {
		zwk_socket_close(sock);
		return true;
	}
	caller = kzalloc(sizeof(*caller), GFP_KERNEL);
	if (!caller)
		return false;
	refcount_inc(&acceptor->refs);
	caller->acceptor = acceptor;
	caller->from = zwk_socket_gid(&remote);
	caller->since = jiffies;
	caller->result = ZW_STARTUP_MORE;
	zw_startup_init(&caller->peer, false);
	spin_lock(&acceptor->lock);
	list_add_tail(&caller->node, &acceptor->line);
	spin_unlock(&acceptor->lock);
	if (!zwk_task_start(&caller->task, sock, &caller_ops))
		return true;
	caller->task.sock = NULL;
	zwk_caller_dismiss(caller, NULL, 0);
	return false;
}

/* So that slow callers cannot keep others out. */
static void evict_oldest(struct zwk_acceptor *acceptor)
{
	struct zwk_caller *caller;

	spin_lock(&acceptor->lock);
	list_for_each_entry(caller, &acceptor->line, node) {
		if (READ_ONCE(caller->result) != ZW_STARTUP_MORE)
			continue;
		if (time_after(jiffies, caller->since + TURN_TIME)) {
			WRITE_ONCE(caller->evicted, true);
			zwk_task_wake(&caller->task);
		}
		break;
	}
	spin_unlock(&acceptor->lock);
}

static long acceptor_run(struct zwk_task *task)
{
	struct zwk_acceptor *acceptor = container_of(task, struct zwk_acceptor, task);
	int err;

	if (refcount_read(&acceptor->refs) > ZW_MAX_PENDING) {
		if (reqsk_queue_empty(&inet_csk(task->sock->sk)->icsk_accept_queue))
			return ZWK_TASK_IDLE;
		evict_oldest(acceptor);
		return 1;
	}
	err = acceptor->next ? 0 : zwk_socket_accept(task->sock, &acceptor->next);
	if (err)
		return err == -EAGAIN ? ZWK_TASK_IDLE : ZWK_RETRY_TIME;
	/* To close it would tell the peer to come again with MPA revision 1. */
	if (!start_caller(acceptor, acceptor->next))
		return ZWK_RETRY_TIME;
	acceptor->next = NULL;
	return 0;
}

/* An acceptor never ends by itself, so it needs no free. */
static const struct zwk_task_ops acceptor_ops = {
	.run = acceptor_run,
};

int zwk_acceptor_start(struct zwk_acceptor *acceptor, struct socket *sock)
{
	acceptor->next = NULL;
	refcount_set(&acceptor->refs, 1);
	spin_lock_init(&acceptor->lock);
	INIT_LIST_HEAD(&acceptor->line);
	return zwk_task_start(&acceptor->task, sock, &acceptor_ops);
}

void zwk_acceptor_stop(struct zwk_acceptor *acceptor)
{
	zwk_task_claim(acceptor->task.id, &acceptor_ops);
	if (acceptor->next)
		zwk_socket_close(acceptor->next);
	put_acceptor(acceptor);
}
