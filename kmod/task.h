/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A socket that no QP looks after, served by a worker when it stirs. */
#ifndef ZWK_TASK_H
#define ZWK_TASK_H

#include <linux/net.h>
#include <linux/workqueue.h>

#define ZWK_TASK_DONE	(-1L)
#define ZWK_TASK_IDLE	(-2L)

struct zwk_task;

struct zwk_task_ops {
	/* Returns the jiffies until it should run anyway, or ZWK_TASK_*. */
	long (*run)(struct zwk_task *task);
	/* Releases the socket, and whatever the task is part of. */
	void (*free)(struct zwk_task *task);
};

struct zwk_task {
	const struct zwk_task_ops *ops;
	struct socket *sock;
	wait_queue_entry_t watch;
	struct delayed_work work;
	u32 id;			/* never 0, and slow to be reused */
	int news;		/* see zwk_task_tell() */
};

/* On success the task may run, and be freed, before this returns. */
int zwk_task_launch(struct zwk_task *task, struct socket *sock,
		    const struct zwk_task_ops *ops);
void zwk_task_work(struct work_struct *item);

/* A macro, so that lockdep tells the kinds of task apart. */
#define zwk_task_start(task, sock, ops) ({				\
	struct zwk_task *__task = (task);				\
									\
	INIT_DELAYED_WORK(&__task->work, zwk_task_work);		\
	zwk_task_launch(__task, sock, ops);				\
})

void zwk_task_wake(struct zwk_task *task);
/* Sets the task's news and wakes it. Returns false if it has ended or been claimed. */
bool zwk_task_tell(unsigned long id, const struct zwk_task_ops *ops, int news);
/* Stops the task and makes it the caller's; NULL if it has ended. */
struct zwk_task *zwk_task_claim(unsigned long id, const struct zwk_task_ops *ops);

/* Runs the tasks, and other work that is in no hurry. */
extern struct workqueue_struct *zwk_task_queue;

int zwk_tasks_init(void);
void zwk_tasks_exit(void);

#endif
