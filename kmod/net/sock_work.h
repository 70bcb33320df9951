/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A socket that no QP looks after, served by a worker when it wakes. */
#ifndef ZWK_NET_SOCK_WORK_H
#define ZWK_NET_SOCK_WORK_H

#include <linux/net.h>
#include <linux/workqueue.h>

#define ZWK_WORK_DONE	(-1L)
#define ZWK_WORK_IDLE	(-2L)

struct zwk_sock_work;

struct zwk_sock_work_ops {
	/* Returns the jiffies until it should run anyway, or ZWK_WORK_*. */
	long (*run)(struct zwk_sock_work *work);
	/* Releases the socket, and whatever the work is part of. */
	void (*free)(struct zwk_sock_work *work);
};

struct zwk_sock_work {
	const struct zwk_sock_work_ops *ops;
	struct socket *sock;
	wait_queue_entry_t watch;
	struct delayed_work dwork;
	u32 id;			/* never 0, and slow to be reused */
	int event;		/* see zwk_sock_work_tell() */
};

/* On success the work may run, and be freed, before this returns. */
int zwk_sock_work_launch(struct zwk_sock_work *work, struct socket *sock,
			 const struct zwk_sock_work_ops *ops);
void zwk_sock_work_run(struct work_struct *item);

/* A macro, so that lockdep tells the kinds of work apart. */
#define zwk_sock_work_start(work, sock, ops) ({				\
	struct zwk_sock_work *__work = (work);				\
									\
	INIT_DELAYED_WORK(&__work->dwork, zwk_sock_work_run);		\
	zwk_sock_work_launch(__work, sock, ops);				\
})

void zwk_sock_work_wake(struct zwk_sock_work *work);
/* Sets the work's event and wakes it. Returns false if it has ended or been claimed. */
bool zwk_sock_work_tell(unsigned long id, const struct zwk_sock_work_ops *ops, int event);
/* Stops the work and makes it the caller's; NULL if it has ended. */
struct zwk_sock_work *zwk_sock_work_claim(unsigned long id, const struct zwk_sock_work_ops *ops);

void zwk_sock_work_exit(void);

#endif
