// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A running task belongs to the table. Whoever takes it out, the task itself or a
 * claimant, is the one to free it.
 *
 * Tasks wait on the socket's wait queue rather than replace its callbacks, which an
 * accepted socket would inherit.
 */
#include <linux/sched/mm.h>
#include <net/sock.h>

#include "task.h"

static DEFINE_XARRAY_ALLOC1(tasks);
struct workqueue_struct *zwk_task_queue;

void zwk_task_wake(struct zwk_task *task)
{
	mod_delayed_work(zwk_task_queue, &task->work, 0);
}

static int socket_woke(wait_queue_entry_t *watch, unsigned int mode, int flags,
		       void *key)
{
	zwk_task_wake(container_of(watch, struct zwk_task, watch));
	return 0;
}

void zwk_task_work(struct work_struct *item)
{
	struct zwk_task *task = container_of(item, struct zwk_task, work.work);
	/* A disk may be waiting for the connection that this worker is to make. */
	unsigned int flags = memalloc_noio_save();
	long delay = task->ops->run(task);

	memalloc_noio_restore(flags);
	if (delay == ZWK_TASK_IDLE)
		return;
	if (delay != ZWK_TASK_DONE) {
		/* Does nothing if the socket has stirred meanwhile. */
		queue_delayed_work(zwk_task_queue, &task->work, delay);
	} else if (xa_cmpxchg(&tasks, task->id, task, NULL, 0) == task) {
		remove_wait_queue(sk_sleep(task->sock->sk), &task->watch);
		cancel_delayed_work(&task->work);
		task->ops->free(task);
	}
}

int zwk_task_launch(struct zwk_task *task, struct socket *sock,
		    const struct zwk_task_ops *ops)
{
	wait_queue_head_t *sleepers = sk_sleep(sock->sk);
	static u32 next;
	int err;

	task->ops = ops;
	task->sock = sock;
	init_waitqueue_func_entry(&task->watch, socket_woke);
	err = xa_alloc_cyclic(&tasks, &task->id, task, xa_limit_31b, &next,
			      GFP_KERNEL);
	if (err < 0)
		return err;

	/* One step, so that the task cannot end between the two. */
	spin_lock_irq(&sleepers->lock);
	__add_wait_queue(sleepers, &task->watch);
	queue_delayed_work(zwk_task_queue, &task->work, 0);
	spin_unlock_irq(&sleepers->lock);
	return 0;
}

bool zwk_task_tell(unsigned long id, const struct zwk_task_ops *ops, int news)
{
	struct zwk_task *task;
	bool found;

	xa_lock(&tasks);
	task = xa_load(&tasks, id);
	found = task && task->ops == ops;
	if (found) {
		WRITE_ONCE(task->news, news);
		zwk_task_wake(task);
	}
	xa_unlock(&tasks);
	return found;
}

/* With no @ops, a task of any kind. */
struct zwk_task *zwk_task_claim(unsigned long id, const struct zwk_task_ops *ops)
{
	struct zwk_task *task;

	xa_lock(&tasks);
	task = xa_load(&tasks, id);
	task = task && (!ops || task->ops == ops) ? __xa_erase(&tasks, id) : NULL;
	xa_unlock(&tasks);
	if (task) {
		remove_wait_queue(sk_sleep(task->sock->sk), &task->watch);
		cancel_delayed_work_sync(&task->work);
	}
	return task;
}

int zwk_tasks_init(void)
{
	zwk_task_queue = alloc_workqueue("zwarp_cm", WQ_UNBOUND | WQ_MEM_RECLAIM, 0);
	return zwk_task_queue ? 0 : -ENOMEM;
}

/* With no QP or listener left, no task is started any more. */
void zwk_tasks_exit(void)
{
	struct zwk_task *task;
	unsigned long id;

	xa_for_each(&tasks, id, task) {
		task = zwk_task_claim(id, NULL);
		if (task)
			task->ops->free(task);
	}
	/* Waits for those that are freeing themselves. */
	destroy_workqueue(zwk_task_queue);
}
