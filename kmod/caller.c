// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "caller.h"
#include "dial.h"
#include "link.h"
#include "settings.h"

static struct zwk_caller *caller_of(struct zwk_task *task)
{
	return container_of(task, struct zwk_caller, task);
}

static void put_acceptor(struct zwk_acceptor *acceptor)
{
	if (acceptor && refcount_dec_and_test(&acceptor->refs))
		kfree(acceptor);
}

static long caller_run(struct zwk_task *task)
{
	struct zwk_caller *caller = caller_of(task);
	struct zwk_acceptor *acceptor = caller->acceptor;
	long left = caller->deadline - jiffies;
	int err;

	if (left <= 0)
		return ZWK_TASK_DONE;
	if (!acceptor)
		return left;
	if (caller->result == ZW_STARTUP_MORE)
		caller->result = zwk_socket_read_startup(task->sock, &caller->peer);
	if (caller->result == ZW_STARTUP_MORE)
		return left;
	if (caller->result < 0 || !acceptor->announce)
		return ZWK_TASK_DONE;

	err = acceptor->announce(acceptor, caller);
	if (err)
		return err == -EAGAIN ? 1 : ZWK_TASK_DONE;
	caller->acceptor = NULL;
	put_acceptor(acceptor);
	return left;
}

/* Only now has the task let go of its socket, so that a QP can have it. */
static void caller_end(struct zwk_task *task)
{
	struct zwk_caller *caller = caller_of(task);

	if (caller->acceptor && caller->acceptor->answer &&
	    caller->result == ZW_STARTUP_DONE)
		caller->acceptor->answer(caller);
	zwk_caller_dismiss(caller, NULL, 0);
}

static const struct zwk_task_ops caller_ops = {
	.run = caller_run,
	.free = caller_end,
};

struct zwk_caller *zwk_caller_claim(unsigned long id)
{
	struct zwk_task *task = zwk_task_claim(id, &caller_ops);

	return task ? caller_of(task) : NULL;
}

int zwk_caller_accept(struct zwk_caller *caller, struct zwk_qp *qp,
		      const struct zw_wishes *wishes)
{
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
	if (err)
		zwk_link_free(link);
	else
		zwk_link_attach(qp, link, &terms);
	return err;
}

static int reject(struct zwk_caller *caller, const void *private_data, u8 length)
{
	struct zw_wishes wishes = {
		.private_data = private_data,
		.private_length = length,
	};
	u8 frame[ZW_STARTUP_MAX];

	if (caller->result != ZW_STARTUP_DONE && caller->result != ZW_STARTUP_MARKERS)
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

	if (caller->task.sock) {
		err = reject(caller, private_data, length);
		sock_release(caller->task.sock);
	}
	put_acceptor(caller->acceptor);
	kfree(caller);
	return err;
}

static void start_caller(struct zwk_acceptor *acceptor, struct socket *sock)
{
	struct zwk_caller *caller = kzalloc(sizeof(*caller), GFP_KERNEL);

	if (!caller) {
		sock_release(sock);
		return;
	}
	refcount_inc(&acceptor->refs);
	caller->acceptor = acceptor;
	caller->deadline = jiffies + ZWK_STARTUP_TIME;
	caller->result = ZW_STARTUP_MORE;
	zw_startup_init(&caller->peer, false);
	if (zwk_task_start(&caller->task, sock, &caller_ops))
		zwk_caller_dismiss(caller, NULL, 0);
}

static long acceptor_run(struct zwk_task *task)
{
	struct zwk_acceptor *acceptor = container_of(task, struct zwk_acceptor, task);
	struct socket *sock;
	int err;

	if (refcount_read(&acceptor->refs) > ZWK_CALLERS_MAX)
		return ZWK_RETRY_TIME;
	err = kernel_accept(task->sock, &sock, O_NONBLOCK);
	if (err)
		return err == -EAGAIN ? ZWK_TASK_IDLE : ZWK_RETRY_TIME;
	start_caller(acceptor, sock);
	return 0;
}

/* An acceptor never ends by itself, so it needs no free. */
static const struct zwk_task_ops acceptor_ops = {
	.run = acceptor_run,
};

int zwk_acceptor_start(struct zwk_acceptor *acceptor, struct socket *sock)
{
	refcount_set(&acceptor->refs, 1);
	return zwk_task_start(&acceptor->task, sock, &acceptor_ops);
}

void zwk_acceptor_stop(struct zwk_acceptor *acceptor)
{
	zwk_task_claim(acceptor->task.id, &acceptor_ops);
	put_acceptor(acceptor);
}
