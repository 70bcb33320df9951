// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The workqueues for one user's page faults. A fault may never end, so users share no worker;
 * and no limit of a user's counts kernel threads, so more processes get no more of them.
 */
#include <linux/cred.h>
#include <linux/slab.h>

#include "core/caps.h"
#include "kmod/mem/fault_queue.h"

#define BACKGROUND_WORKERS	16

struct zwk_fault_queues {
	struct list_head node;
	unsigned int users;		/* under all_lock */
	kuid_t uid;
	struct {
		struct workqueue_struct *workers;
		atomic_t length;
	} kinds[2];			/* the second is the background */
};

static DEFINE_MUTEX(all_lock);
static LIST_HEAD(all);

static void destroy(struct zwk_fault_queues *queues)
{
	for (int i = 0; i < ARRAY_SIZE(queues->kinds); i++)
		if (queues->kinds[i].workers)
			destroy_workqueue(queues->kinds[i].workers);
	kfree(queues);
}

static struct zwk_fault_queues *find_or_create(kuid_t uid)
{
	struct zwk_fault_queues *queues;

	lockdep_assert_held(&all_lock);
	list_for_each_entry(queues, &all, node)
		if (uid_eq(queues->uid, uid))
			return queues;

	queues = kzalloc(sizeof(*queues), GFP_KERNEL);
	if (!queues)
		return NULL;
	queues->uid = uid;
	queues->kinds[0].workers = alloc_workqueue("zwarp_fault", WQ_UNBOUND, ZW_MAX_FAULTS);
	queues->kinds[1].workers = alloc_workqueue("zwarp_prefetch", WQ_UNBOUND, BACKGROUND_WORKERS);
	if (!queues->kinds[0].workers || !queues->kinds[1].workers) {
		destroy(queues);
		return NULL;
	}
	list_add(&queues->node, &all);
	return queues;
}

struct zwk_fault_queues *zwk_fault_queues_get(void)
{
	struct zwk_fault_queues *queues;

	mutex_lock(&all_lock);
	queues = find_or_create(current_uid());
	if (queues)
		queues->users++;
	mutex_unlock(&all_lock);
	return queues;
}

void zwk_fault_queues_put(struct zwk_fault_queues *queues)
{
	bool last;

	mutex_lock(&all_lock);
	last = !--queues->users;
	if (last)
		list_del(&queues->node);
	mutex_unlock(&all_lock);
	if (last)
		destroy(queues);
}

bool zwk_fault_queue_add(struct zwk_fault_queues *queues, struct work_struct *work, bool background)
{
	return atomic_add_unless(&queues->kinds[background].length, 1, ZW_MAX_QUEUED_FAULTS) &&
	       queue_work(queues->kinds[background].workers, work);
}

void zwk_fault_queue_done(struct zwk_fault_queues *queues, bool background)
{
	atomic_dec(&queues->kinds[background].length);
}
