// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * One host's requests are announced in the order of its connections, because programs
 * pair their QPs up by it. A slow one holds up only that host's, and only briefly.
 * While the program's backlog is full, the first of each host is announced repeatedly.
 */
#include <net/inet_connection_sock.h>
#include <net/ipv6.h>

#include "kmod/base/params.h"
#include "kmod/cm/passive.h"
#include "kmod/net/sock.h"
#include "kmod/tcp/conn.h"

#define TURN_TIME	msecs_to_jiffies(ZW_TURN_TIME)
#define LONGEST_PAUSE	(HZ / 10)

/* For zwk_sock_work.event */
enum { NO_EVENT, QUEUED, BACKLOG_FULL };

static struct zwk_passive *passive_of(struct zwk_sock_work *work)
{
	return container_of(work, struct zwk_passive, work);
}

static void put_listener(struct zwk_listener *listener)
{
	if (listener && refcount_dec_and_test(&listener->refs))
		kfree(listener);
}

/* The jiffies for which it still holds up later requests from its host. */
static long turn_left(const struct zwk_passive *passive)
{
	if (READ_ONCE(passive->result) == ZW_STARTUP_MORE)
		return passive->since + TURN_TIME - jiffies;
	/* iw_cm may drop a request without a word. */
	if (READ_ONCE(passive->announced))
		return READ_ONCE(passive->announced_at) + TURN_TIME - jiffies;
	return TURN_TIME;
}

/* The jiffies for which it should still wait for those before it. */
static long time_to_turn(struct zwk_passive *passive)
{
	struct zwk_listener *listener = passive->listener;
	struct zwk_passive *other = passive;
	long wait = 0;

	spin_lock(&listener->lock);
	list_for_each_entry_continue_reverse(other, &listener->pending, node) {
		if (ipv6_addr_equal(&other->from, &passive->from))
			wait = turn_left(other);
		if (wait > 0)
			break;
	}
	/* Once announced it can be claimed, and must then not be woken. */
	passive->waiting = wait > 0;
	spin_unlock(&listener->lock);
	return wait;
}

/* Afterwards no other request wakes this one. */
static void leave_queue(struct zwk_passive *passive)
{
	struct zwk_listener *listener = passive->listener;
	struct zwk_passive *other = passive;

	spin_lock(&listener->lock);
	list_for_each_entry_continue(other, &listener->pending, node) {
		if (ipv6_addr_equal(&other->from, &passive->from)) {
			if (other->waiting)
				zwk_sock_work_wake(&other->work);
			break;
		}
	}
	list_del_init(&passive->node);
	spin_unlock(&listener->lock);
}

static long announce_later(struct zwk_passive *passive)
{
	WRITE_ONCE(passive->announced, false);
	passive->pause = min_t(unsigned long, 2 * passive->pause + 1, LONGEST_PAUSE);
	return passive->pause;
}

/* Sets *@queued, or returns as zwk_sock_work_ops.run does. */
static long take_event(struct zwk_passive *passive, long left, bool *queued)
{
	int event = xchg(&passive->work.event, NO_EVENT);

	*queued = event == QUEUED;
	return event == BACKLOG_FULL ? announce_later(passive) : left;
}

static void read_request(struct zwk_passive *passive)
{
	enum zw_startup_result result = ZW_STARTUP_MORE;
	int err = zw_startup_read(passive->work.sock, &passive->peer, &result);

	if (err != -EINPROGRESS)
		WRITE_ONCE(passive->result, err ?: (int)result);
}

/* Returns as zwk_sock_work_ops.run does. */
static long advance(struct zwk_passive *passive, long left)
{
	struct zwk_listener *listener = passive->listener;
	long wait;
	int err;

	if (passive->result == ZW_STARTUP_MORE)
		read_request(passive);
	if (passive->result == ZW_STARTUP_MORE)
		return READ_ONCE(passive->evicted) ? ZWK_WORK_DONE : left;
	if (passive->result < 0 || !listener->announce)
		return ZWK_WORK_DONE;
	wait = time_to_turn(passive);
	if (wait > 0)
		return wait;
	err = listener->announce(listener, passive);
	if (err)
		return err == -EAGAIN ? announce_later(passive) : ZWK_WORK_DONE;
	WRITE_ONCE(passive->announced_at, jiffies);
	WRITE_ONCE(passive->announced, true);
	return left;
}

static long passive_run(struct zwk_sock_work *work)
{
	struct zwk_passive *passive = passive_of(work);
	long left = passive->since + msecs_to_jiffies(ZW_STARTUP_TIME) - jiffies;
	long next = left > 0 ? left : ZWK_WORK_DONE;
	bool queued = false;

	if (!passive->listener)
		return next;
	if (left > 0)
		next = passive->announced ? take_event(passive, left, &queued) :
					   advance(passive, left);
	if (next == ZWK_WORK_DONE && passive->result == ZW_STARTUP_MORE)
		pr_notice_ratelimited("%pI6c connected, but sent no request in time\n",
				      &passive->from);
	if (queued || next == ZWK_WORK_DONE)
		leave_queue(passive);
	if (queued) {
		put_listener(passive->listener);
		passive->listener = NULL;
	}
	return next;
}

/* Only now has the work let go of its socket, so that a QP can have it. */
static void passive_end(struct zwk_sock_work *work)
{
	struct zwk_passive *passive = passive_of(work);

	if (passive->listener && passive->listener->answer &&
	    passive->result == ZW_STARTUP_DONE)
		passive->listener->answer(passive);
	else
		zwk_passive_end(passive, NULL, 0);
}

static const struct zwk_sock_work_ops passive_ops = {
	.run = passive_run,
	.free = passive_end,
};

bool zwk_passive_queued(unsigned long id, bool queued)
{
	return zwk_sock_work_tell(id, &passive_ops, queued ? QUEUED : BACKLOG_FULL);
}

struct zwk_passive *zwk_passive_claim(unsigned long id)
{
	struct zwk_sock_work *work = zwk_sock_work_claim(id, &passive_ops);

	return work ? passive_of(work) : NULL;
}

int zwk_passive_accept(struct zwk_passive *passive, struct zwk_qp *qp,
		       const struct zw_mpa_params *params)
{
	struct zw_negotiated negotiated;
	struct zwk_conn *conn;
	int err;

	zwk_history_accepting(qp, passive->work.sock);
	conn = zwk_conn_create(passive->work.sock);
	if (IS_ERR(conn))
		return PTR_ERR(conn);
	err = zwk_sock_adopt(conn->sock, &qp->owner) ?:
	      zw_passive_accept(conn->sock, &passive->peer, params, &negotiated);
	if (err) {
		/* It keeps its socket, for the rejection. */
		zwk_conn_cancel(conn);
		return err;
	}
	passive->work.sock = NULL;
	zwk_sched_attach(qp, conn, &negotiated);
	return 0;
}

static int reject(struct zwk_passive *passive, const void *private_data, u8 length)
{
	struct zw_mpa_params params = {
		.private_data = private_data,
		.private_length = length,
	};

	if (passive->result != ZW_STARTUP_DONE)
		return 0;
	zwk_params(&params);
	return zw_passive_reject(passive->work.sock, &passive->peer, &params);
}

int zwk_passive_end(struct zwk_passive *passive, const void *private_data,
		    u8 length)
{
	int err = 0;

	/* It never ran, it was claimed at once, or the module is going. */
	if (!list_empty(&passive->node)) {
		leave_queue(passive);
		cancel_delayed_work_sync(&passive->work.dwork);
	}
	if (passive->work.sock) {
		err = reject(passive, private_data, length);
		zwk_sock_close(passive->work.sock);
	}
	put_listener(passive->listener);
	kfree(passive);
	return err;
}

/* Returns false, and leaves the socket alone, if there is no memory. */
static bool start_passive(struct zwk_listener *listener, struct socket *sock)
{
	struct sockaddr_storage local, remote;
	struct zwk_passive *passive;

	if (zwk_sock_names(sock, &local, &remote)) {
		zwk_sock_close(sock);
		return true;
	}
	passive = kzalloc(sizeof(*passive), GFP_KERNEL);
	if (!passive)
		return false;
	refcount_inc(&listener->refs);
	passive->listener = listener;
	passive->from = zwk_sock_gid(&remote);
	passive->since = jiffies;
	passive->result = ZW_STARTUP_MORE;
	zw_startup_init(&passive->peer, false);
	spin_lock(&listener->lock);
	list_add_tail(&passive->node, &listener->pending);
	spin_unlock(&listener->lock);
	if (!zwk_sock_work_start(&passive->work, sock, &passive_ops))
		return true;
	passive->work.sock = NULL;
	zwk_passive_end(passive, NULL, 0);
	return false;
}

/* So that slow peers cannot keep others out. */
static void evict_oldest(struct zwk_listener *listener)
{
	struct zwk_passive *passive;

	spin_lock(&listener->lock);
	list_for_each_entry(passive, &listener->pending, node) {
		if (READ_ONCE(passive->result) != ZW_STARTUP_MORE)
			continue;
		if (time_after(jiffies, passive->since + TURN_TIME)) {
			WRITE_ONCE(passive->evicted, true);
			zwk_sock_work_wake(&passive->work);
		}
		break;
	}
	spin_unlock(&listener->lock);
}

static long listener_run(struct zwk_sock_work *work)
{
	struct zwk_listener *listener = container_of(work, struct zwk_listener, work);
	int err;

	if (refcount_read(&listener->refs) > ZW_MAX_PENDING) {
		if (reqsk_queue_empty(&inet_csk(work->sock->sk)->icsk_accept_queue))
			return ZWK_WORK_IDLE;
		evict_oldest(listener);
		return 1;
	}
	err = listener->next ? 0 : zwk_sock_accept(work->sock, &listener->next);
	if (err)
		return err == -EAGAIN ? ZWK_WORK_IDLE : ZWK_RETRY_TIME;
	/* To close it would tell the peer to come again with MPA revision 1. */
	if (!start_passive(listener, listener->next))
		return ZWK_RETRY_TIME;
	listener->next = NULL;
	return 0;
}

/* A listener never ends by itself, so it needs no free. */
static const struct zwk_sock_work_ops listener_ops = {
	.run = listener_run,
};

int zwk_listener_start(struct zwk_listener *listener, struct socket *sock)
{
	listener->next = NULL;
	refcount_set(&listener->refs, 1);
	spin_lock_init(&listener->lock);
	INIT_LIST_HEAD(&listener->pending);
	return zwk_sock_work_start(&listener->work, sock, &listener_ops);
}

void zwk_listener_stop(struct zwk_listener *listener)
{
	zwk_sock_work_claim(listener->work.id, &listener_ops);
	if (listener->next)
		zwk_sock_close(listener->next);
	put_listener(listener);
}
