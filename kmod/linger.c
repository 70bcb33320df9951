// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The end of a graceful close, after the QP has gone its way. Closing a socket
 * that still receives would reset it, and lose what the peer has not read yet.
 */
#include "link.h"

#define LINGER_TIME	msecs_to_jiffies(ZW_LINGER_TIME)

static long linger_run(struct zwk_task *task)
{
	struct zwk_link *link = container_of(task, struct zwk_link, linger);
	struct msghdr msg = {};
	bool sent;
	int ret;

	lock_sock(link->sk);
	sent = zwk_output_finish(link);
	release_sock(link->sk);

	/* With MSG_TRUNC, TCP drops the bytes without using the buffer. */
	ret = kernel_recvmsg(link->sock, &msg, &(struct kvec){ NULL, SZ_1M }, 1,
			     SZ_1M, MSG_TRUNC | MSG_DONTWAIT);
	if ((ret < 0 && ret != -EAGAIN) || (!ret && sent) ||
	    time_after_eq(jiffies, link->deadline))
		return ZWK_TASK_DONE;
	if (ret > 0)
		return 0;
	return sent ? LINGER_TIME : HZ;
}

static void linger_free(struct zwk_task *task)
{
	zwk_link_free(container_of(task, struct zwk_link, linger));
}

static const struct zwk_task_ops linger_ops = {
	.run = linger_run,
	.free = linger_free,
};

void zwk_linger(struct zwk_link *link)
{
	link->deadline = jiffies + LINGER_TIME;
	if (zwk_task_start(&link->linger, link->sock, &linger_ops))
		zwk_link_free(link);
}
