// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The accepting side of start-up: an incoming connection, until the program has
 * answered it.
 *
 * iw_cm may drop a request without telling us, so it is given the task's number
 * rather than a pointer, and an unanswered caller goes away by itself.
 */
#include "cm.h"
#include "link.h"
#include "main.h"
#include "socket.h"

struct caller {
	struct zwk_task task;
	struct zwk_listener *listener;	/* until it has been announced */
	unsigned long deadline;
	int result;
	struct zw_startup peer;
};

static struct caller *caller_of(struct zwk_task *task)
{
	return container_of(task, struct caller, task);
}

static int send_rejection(struct caller *caller, const void *private_data,
			  u8 length)
{
	struct zw_wishes wishes = {
		.private_data = private_data,
		.private_length = length,
	};
	u8 frame[ZW_STARTUP_MAX];

	zwk_settings(&wishes);
	return zwk_socket_send_startup(caller->task.sock, frame,
				       zw_startup_reject(&caller->peer, &wishes,
							 frame));
}

static int announce(struct caller *caller)
{
	struct iw_cm_event event = {
		.event = IW_CM_EVENT_CONNECT_REQUEST,
		.provider_data = (void *)(unsigned long)caller->task.id,
	};
	int err;

	err = zwk_socket_names(caller->task.sock, &event.local_addr,
			       &event.remote_addr) ?:
	      zwk_cm_check_startup(&caller->peer, caller->result,
				   &event.remote_addr);
	if (err)
		return err;
	zwk_cm_describe(&event, &caller->peer);
	err = zwk_listener_announce(caller->listener, &event);
	if (err == -ENODEV)
		pr_notice_ratelimited("%pISpc called %pISpc, where no device listens\n",
				      &event.remote_addr, &event.local_addr);
	return err;
}

static long caller_run(struct zwk_task *task)
{
	struct caller *caller = caller_of(task);
	long left = caller->deadline - jiffies;
	int err;

	if (left <= 0)
		return ZWK_TASK_DONE;
	if (!caller->listener)
		return left;
	if (caller->result == ZW_STARTUP_MORE)
		caller->result = zwk_socket_read_startup(task->sock, &caller->peer);
	if (caller->result == ZW_STARTUP_MORE)
		return left;
	if (caller->result < 0)
		return ZWK_TASK_DONE;

	err = announce(caller);
	if (err == -EAGAIN)
		return 1;
	if (err) {
		if (caller->result != ZW_STARTUP_MALFORMED)
			send_rejection(caller, NULL, 0);
		return ZWK_TASK_DONE;
	}
	zwk_listener_put(caller->listener);
	caller->listener = NULL;
	return left;
}

static void caller_free(struct zwk_task *task)
{
	struct caller *caller = caller_of(task);

	if (task->sock)
		sock_release(task->sock);
	if (caller->listener)
		zwk_listener_put(caller->listener);
	kfree(caller);
}

static const struct zwk_task_ops caller_ops = {
	.run = caller_run,
	.free = caller_free,
};

void zwk_caller_start(struct zwk_listener *listener, struct socket *sock)
{
	struct caller *caller = kzalloc(sizeof(*caller), GFP_KERNEL);

	if (!caller) {
		sock_release(sock);
		zwk_listener_put(listener);
		return;
	}
	caller->listener = listener;
	caller->deadline = jiffies + ZWK_STARTUP_TIME;
	caller->result = ZW_STARTUP_MORE;
	zw_startup_init(&caller->peer, false);
	if (zwk_task_start(&caller->task, sock, &caller_ops))
		caller_free(&caller->task);
}

static struct caller *claim(struct iw_cm_id *id)
{
	struct zwk_task *task = zwk_task_claim((unsigned long)id->provider_data,
					       &caller_ops);

	return task ? caller_of(task) : NULL;
}

static int establish(struct caller *caller, struct zwk_qp *qp,
		     struct iw_cm_id *id, const struct zw_wishes *wishes)
{
	struct iw_cm_event event = { .event = IW_CM_EVENT_ESTABLISHED };
	struct zwk_link *link = zwk_link_create(caller->task.sock);
	u8 frame[ZW_STARTUP_MAX];
	struct zw_terms terms;
	int err;

	if (IS_ERR(link))
		return PTR_ERR(link);
	caller->task.sock = NULL;
	err = zwk_socket_send_startup(link->sock, frame,
				      zw_startup_accept(&caller->peer, wishes,
							&terms, frame));
	if (err) {
		zwk_link_free(link);
		return err;
	}
	zwk_link_attach(qp, link, &terms);
	zwk_cm_hold(qp, id);
	event.ird = terms.ord;
	event.ord = terms.ird;
	/* iw_cm set memory aside for this, so it cannot fail. */
	id->event_handler(id, &event);
	return 0;
}

int zwk_accept(struct iw_cm_id *id, struct iw_cm_conn_param *param)
{
	struct caller *caller = claim(id);
	struct zw_wishes wishes;
	struct zwk_qp *qp;
	int err;

	if (!caller)
		return zwk_refuse(id->device, -ETIMEDOUT,
				  "a connection was accepted too late");
	qp = zwk_cm_lock_qp(id, param, &wishes);
	err = PTR_ERR_OR_ZERO(qp);
	if (!err) {
		err = establish(caller, qp, id, &wishes);
		zwk_cm_unlock_qp(qp);
	}
	/* After a failed accept, iw_cm passes on no rejection. */
	if (caller->task.sock)
		send_rejection(caller, NULL, 0);
	caller_free(&caller->task);
	return err;
}

int zwk_reject(struct iw_cm_id *id, const void *private_data, u8 length)
{
	struct caller *caller = claim(id);
	int err;

	if (!caller)
		return 0;
	err = send_rejection(caller, private_data, length);
	caller_free(&caller->task);
	return err;
}
