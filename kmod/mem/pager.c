// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Workers that take page faults for a process.
 *
 * A fault may never end: userfaultfd and FUSE wait for a program. So nothing waits for a worker,
 * and one that is no longer wanted is sent SIGKILL, which ends such a wait.
 *
 * A worker holds the address space. That holds the mapped rings, and they the QPs whose end
 * would cancel the fault. So a timer looks whether the workers are its last users.
 */
#include <linux/cred.h>
#include <linux/delay.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>

#include "kmod/base/pools.h"
#include "kmod/mem/fault_queue.h"
#include "kmod/mem/pager.h"
#include "kmod/sched/wake.h"

#define WATCH_TIME	(HZ / 20)

struct zwk_pager {
	struct list_head node;
	unsigned int users;		/* under pagers_lock */
	struct mm_struct *mm;
	struct zwk_fault_queues *queues;
	struct delayed_work watch;
	struct work_struct end;

	spinlock_t lock;		/* guards the rest */
	struct list_head running;	/* each of these holds the address space */
	bool orphaned;			/* its process has gone */
};

static DEFINE_MUTEX(pagers_lock);
static LIST_HEAD(pagers);

static void interrupt_worker(struct zwk_fault *fault)
{
	lockdep_assert_held(&fault->lock);
	if (fault->worker)
		send_sig(SIGKILL, fault->worker, 1);
}

static void conclude(struct zwk_fault *fault, int status)
{
	spin_lock_bh(&fault->lock);
	if (fault->status == -EINPROGRESS) {
		WRITE_ONCE(fault->status, status);
		interrupt_worker(fault);
		if (fault->qp)
			zwk_wake(fault->qp);
		complete(&fault->done);
	}
	spin_unlock_bh(&fault->lock);
}

void zwk_fault_cancel(struct zwk_fault *fault)
{
	conclude(fault, -ECANCELED);
}

static void watch(struct work_struct *item)
{
	struct zwk_pager *pager = container_of(item, struct zwk_pager, watch.work);
	struct zwk_fault *fault;
	int workers = 0;

	spin_lock(&pager->lock);
	list_for_each_entry(fault, &pager->running, running)
		workers++;
	pager->orphaned |= atomic_read(&pager->mm->mm_users) <= workers;
	if (pager->orphaned)
		list_for_each_entry(fault, &pager->running, running)
			zwk_fault_cancel(fault);
	else if (workers)
		queue_delayed_work(zwk_paging_wq, &pager->watch, WATCH_TIME);
	spin_unlock(&pager->lock);
}

static bool hold_address_space(struct zwk_fault *fault)
{
	struct zwk_pager *pager = fault->pager;
	bool held;

	spin_lock(&pager->lock);
	held = !pager->orphaned && mmget_not_zero(pager->mm);
	if (held) {
		list_add(&fault->running, &pager->running);
		queue_delayed_work(zwk_paging_wq, &pager->watch, WATCH_TIME);
	}
	spin_unlock(&pager->lock);
	return held;
}

static void release_address_space(struct zwk_fault *fault)
{
	spin_lock(&fault->pager->lock);
	list_del(&fault->running);
	spin_unlock(&fault->pager->lock);
	mmput(fault->pager->mm);
}

/* Returns false if it has been cancelled. */
static bool set_worker(struct zwk_fault *fault, struct task_struct *worker)
{
	bool wanted;

	spin_lock_bh(&fault->lock);
	fault->worker = worker;
	wanted = fault->status == -EINPROGRESS;
	spin_unlock_bh(&fault->lock);
	return wanted;
}

static int run_as_owner(struct zwk_fault *fault)
{
	struct mem_cgroup *memcg = get_mem_cgroup_from_mm(fault->pager->mm);
	struct mem_cgroup *own_memcg = set_active_memcg(memcg);
	const struct cred *own_cred = override_creds(fault->cred);
	int status = -ECANCELED;

	allow_kernel_signal(SIGKILL);
	if (set_worker(fault, current))
		status = fault->run(fault);
	set_worker(fault, NULL);
	/* This also drops a signal that is pending. */
	disallow_signal(SIGKILL);
	revert_creds(own_cred);
	set_active_memcg(own_memcg);
	mem_cgroup_put(memcg);
	return status;
}

static void serve(struct work_struct *item)
{
	struct zwk_fault *fault = container_of(item, struct zwk_fault, work);
	/* Some waits heed no signal, and rmmod is to fail then, not hang. */
	bool has_module = try_module_get(THIS_MODULE);
	bool held = has_module && hold_address_space(fault);

	if (held)
		conclude(fault, run_as_owner(fault));
	if (has_module)
		module_put(THIS_MODULE);
	if (held) {
		release_address_space(fault);
	} else {
		/* Its QP is about to be destroyed, and the peer should see that, not a hole. */
		if (READ_ONCE(fault->qp))
			wait_for_completion_timeout(&fault->done, HZ);
		conclude(fault, -EFAULT);
	}
	zwk_fault_queue_done(fault->pager->queues, fault->background);
	fault->finish(fault);
}

bool zwk_fault_start(struct zwk_fault *fault, struct zwk_pager *pager, struct zwk_qp *qp)
{
	INIT_WORK(&fault->work, serve);
	init_completion(&fault->done);
	spin_lock_init(&fault->lock);
	fault->pager = pager;
	fault->qp = qp;
	fault->status = -EINPROGRESS;
	return zwk_fault_queue_add(pager->queues, &fault->work, fault->background);
}

/* Not in one of its own workers, which may have been its last user. */
static void destroy(struct work_struct *item)
{
	struct zwk_pager *pager = container_of(item, struct zwk_pager, end);

	zwk_fault_queues_put(pager->queues);
	cancel_delayed_work_sync(&pager->watch);
	mmdrop(pager->mm);
	kfree(pager);
}

static struct zwk_pager *create(void)
{
	struct zwk_pager *pager = kzalloc(sizeof(*pager), GFP_KERNEL_ACCOUNT);

	if (!pager)
		return NULL;
	pager->queues = zwk_fault_queues_get();
	if (!pager->queues) {
		kfree(pager);
		return NULL;
	}
	mmgrab(current->mm);
	pager->mm = current->mm;
	INIT_DELAYED_WORK(&pager->watch, watch);
	INIT_WORK(&pager->end, destroy);
	spin_lock_init(&pager->lock);
	INIT_LIST_HEAD(&pager->running);
	list_add(&pager->node, &pagers);
	return pager;
}

static struct zwk_pager *find(void)
{
	struct zwk_pager *pager;

	lockdep_assert_held(&pagers_lock);
	list_for_each_entry(pager, &pagers, node)
		if (pager->mm == current->mm)
			return pager;
	return NULL;
}

struct zwk_pager *zwk_pager_get(void)
{
	struct zwk_pager *pager;

	mutex_lock(&pagers_lock);
	pager = find() ?: create();
	if (pager)
		pager->users++;
	mutex_unlock(&pagers_lock);
	return pager;
}

void zwk_pager_put(struct zwk_pager *pager)
{
	mutex_lock(&pagers_lock);
	if (!--pager->users) {
		list_del(&pager->node);
		queue_work(zwk_paging_wq, &pager->end);
	}
	mutex_unlock(&pagers_lock);
}

static bool has_pagers(void)
{
	bool any;

	mutex_lock(&pagers_lock);
	any = !list_empty(&pagers);
	mutex_unlock(&pagers_lock);
	return any;
}

/* The regions have gone, but a worker may be finishing a fault that was cancelled. */
void zwk_pagers_exit(void)
{
	while (has_pagers())
		msleep(20);
	flush_workqueue(zwk_paging_wq);
}
