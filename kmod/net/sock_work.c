// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Running work belongs to the table. Whoever takes it out, the work itself or a
 * claimant, is the one to free it.
 *
 * It waits on the socket's wait queue rather than replace its callbacks, which an
 * accepted socket would inherit.
 */
#include <linux/sched/mm.h>
#include <net/sock.h>

#include "kmod/base/pools.h"
#include "kmod/net/sock_work.h"

static DEFINE_XARRAY_ALLOC1(table);

void zwk_sock_work_wake(struct zwk_sock_work *work)
{
	mod_delayed_work(zwk_cm_wq, &work->dwork, 0);
}

static int socket_woke(wait_queue_entry_t *watch, unsigned int mode, int flags,
		       void *key)
{
	zwk_sock_work_wake(container_of(watch, struct zwk_sock_work, watch));
	return 0;
}

void zwk_sock_work_run(struct work_struct *item)
{
	struct zwk_sock_work *work = container_of(item, struct zwk_sock_work, dwork.work);
	/* A disk may be waiting for the connection that this worker is to make. */
	unsigned int flags = memalloc_noio_save();
	long delay = work->ops->run(work);

	memalloc_noio_restore(flags);
	if (delay == ZWK_WORK_IDLE)
		return;
	if (delay != ZWK_WORK_DONE) {
		/* Does nothing if the socket has woken it meanwhile. */
		queue_delayed_work(zwk_cm_wq, &work->dwork, delay);
	} else if (xa_cmpxchg(&table, work->id, work, NULL, 0) == work) {
		remove_wait_queue(sk_sleep(work->sock->sk), &work->watch);
		cancel_delayed_work(&work->dwork);
		work->ops->free(work);
	}
}

int zwk_sock_work_launch(struct zwk_sock_work *work, struct socket *sock,
			 const struct zwk_sock_work_ops *ops)
{
	wait_queue_head_t *sleepers = sk_sleep(sock->sk);
	static u32 next;
	int err;

	work->ops = ops;
	work->sock = sock;
	init_waitqueue_func_entry(&work->watch, socket_woke);
	err = xa_alloc_cyclic(&table, &work->id, work, xa_limit_31b, &next,
			      GFP_KERNEL);
	if (err < 0)
		return err;

	/* One step, so that the work cannot end between the two. */
	spin_lock_irq(&sleepers->lock);
	__add_wait_queue(sleepers, &work->watch);
	queue_delayed_work(zwk_cm_wq, &work->dwork, 0);
	spin_unlock_irq(&sleepers->lock);
	return 0;
}

bool zwk_sock_work_tell(unsigned long id, const struct zwk_sock_work_ops *ops, int event)
{
	struct zwk_sock_work *work;
	bool found;

	xa_lock(&table);
	work = xa_load(&table, id);
	found = work && work->ops == ops;
	if (found) {
		WRITE_ONCE(work->event, event);
		zwk_sock_work_wake(work);
	}
	xa_unlock(&table);
	return found;
}

/* With no @ops, a work of any kind. */
struct zwk_sock_work *zwk_sock_work_claim(unsigned long id, const struct zwk_sock_work_ops *ops)
{
	struct zwk_sock_work *work;

	xa_lock(&table);
	work = xa_load(&table, id);
	work = work && (!ops || work->ops == ops) ? __xa_erase(&table, id) : NULL;
	xa_unlock(&table);
	if (work) {
		remove_wait_queue(sk_sleep(work->sock->sk), &work->watch);
		cancel_delayed_work_sync(&work->dwork);
	}
	return work;
}

/* With no QP or listener left, no work is started any more. */
void zwk_sock_work_exit(void)
{
	struct zwk_sock_work *work;
	unsigned long id;

	xa_for_each(&table, id, work) {
		work = zwk_sock_work_claim(id, NULL);
		if (work)
			work->ops->free(work);
	}
	/* Waits for those that are freeing themselves. */
	drain_workqueue(zwk_cm_wq);
}
