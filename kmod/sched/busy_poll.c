// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A thread that spins on an empty CQ has a CPU to spare, and a worker would have to take
 * that CPU from it, or the one that is sending. So a flag in a shared page asks it in.
 *
 * Nothing depends on its coming: an entry has either a worker on its way or a timer. The
 * timer is left to run out, since stopping it for each message would cost more.
 */
#include <linux/mm.h>

#include "kmod/base/compat.h"
#include "kmod/qp.h"
#include "kmod/sched/busy_poll.h"
#include "kmod/sched/wake.h"

struct zwk_busy_poll *zwk_busy_poll_create(void)
{
	struct zwk_busy_poll *list = kzalloc(sizeof(*list), GFP_KERNEL_ACCOUNT);

	if (!list)
		return NULL;
	list->shared = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (!list->shared) {
		kfree(list);
		return NULL;
	}
	kref_init(&list->refs);
	spin_lock_init(&list->lock);
	INIT_LIST_HEAD(&list->entries);
	return list;
}

static void free_list(struct kref *refs)
{
	struct zwk_busy_poll *list = container_of(refs, struct zwk_busy_poll, refs);

	/* A mapping holds the page itself. */
	put_page(virt_to_page(list->shared));
	kfree(list);
}

void zwk_busy_poll_put(struct zwk_busy_poll *list)
{
	kref_put(&list->refs, free_list);
}

/* The doorbell is open only for reading, so no shared mapping can write. */
int zwk_busy_poll_mmap(struct zwk_busy_poll *list, struct vm_area_struct *vma)
{
	if (vma->vm_pgoff || vma_pages(vma) != 1 || !(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	return vm_insert_page(vma, vma->vm_start, virt_to_page(list->shared));
}

static void add_entry(struct zwk_poll_entry *entry)
{
	struct zwk_busy_poll *list = entry->list;

	lockdep_assert_held(&list->lock);
	if (entry->disabled || !list_empty(&entry->node))
		return;
	list_add_tail(&entry->node, &list->entries);
	/* A poller that sees this sees the completions that came before it. */
	smp_store_release(&list->shared->flags, ZW_BUSY_POLL_WORK);
}

static void remove_entry(struct zwk_poll_entry *entry)
{
	struct zwk_busy_poll *list = entry->list;

	lockdep_assert_held(&list->lock);
	list_del_init(&entry->node);
	entry->due = 0;
	if (list_empty(&list->entries))
		WRITE_ONCE(list->shared->flags, 0);
}

static void start_timer(struct zwk_poll_entry *entry)
{
	if (!hrtimer_is_queued(&entry->timer))
		hrtimer_start(&entry->timer, entry->due, HRTIMER_MODE_ABS);
}

static void add_entry_for(struct zwk_poll_entry *entry, u32 delay)
{
	add_entry(entry);
	if (entry->disabled || entry->due)
		return;
	entry->due = ktime_get_ns() + delay;
	start_timer(entry);
}

static enum hrtimer_restart entry_expired(struct hrtimer *timer)
{
	struct zwk_poll_entry *entry = container_of(timer, struct zwk_poll_entry, timer);
	unsigned long flags;
	bool overdue;

	spin_lock_irqsave(&entry->list->lock, flags);
	overdue = entry->due && entry->due <= ktime_get_ns();
	if (overdue)
		entry->due = 0;
	else if (entry->due)
		start_timer(entry);
	spin_unlock_irqrestore(&entry->list->lock, flags);
	if (overdue)
		zwk_wake_for(container_of(entry, struct zwk_qp, sched.poll), ZWK_POLL_TIMEOUT);
	return HRTIMER_NORESTART;
}

void zwk_poll_entry_hold(struct zwk_poll_entry *entry, u32 delay)
{
	unsigned long flags;

	spin_lock_irqsave(&entry->list->lock, flags);
	add_entry_for(entry, delay);
	spin_unlock_irqrestore(&entry->list->lock, flags);
}

/* Several busy QPs need several CPUs, which only workers can find. */
bool zwk_poll_entry_offer(struct zwk_poll_entry *entry, u32 delay)
{
	struct zwk_busy_poll *list = entry->list;
	unsigned long flags;
	bool held;

	spin_lock_irqsave(&list->lock, flags);
	add_entry(entry);
	held = delay && list_is_singular(&list->entries) &&
	       !atomic_read(&list->pollers);
	if (held)
		add_entry_for(entry, delay);
	spin_unlock_irqrestore(&list->lock, flags);
	return held;
}

void zwk_poll_entry_remove(struct zwk_poll_entry *entry)
{
	unsigned long flags;

	/* An entry that is listed just now costs a needless poll at worst. */
	if (list_empty(&entry->node))
		return;
	spin_lock_irqsave(&entry->list->lock, flags);
	remove_entry(entry);
	spin_unlock_irqrestore(&entry->list->lock, flags);
}

struct zwk_qp *zwk_busy_poll_take(struct zwk_busy_poll *list)
{
	struct zwk_qp *qp;

	spin_lock_irq(&list->lock);
	qp = list_first_entry_or_null(&list->entries, struct zwk_qp, sched.poll.node);
	if (qp) {
		remove_entry(&qp->sched.poll);
		if (!refcount_inc_not_zero(&qp->refs))
			qp = NULL;
	}
	spin_unlock_irq(&list->lock);
	return qp;
}

void zwk_poll_entry_init(struct zwk_poll_entry *entry, struct zwk_busy_poll *list)
{
	INIT_LIST_HEAD(&entry->node);
	if (!list)
		return;
	kref_get(&list->refs);
	entry->list = list;
	hrtimer_setup(&entry->timer, entry_expired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
}

void zwk_poll_entry_disable(struct zwk_poll_entry *entry)
{
	if (!entry->list)
		return;
	spin_lock_irq(&entry->list->lock);
	entry->disabled = true;
	remove_entry(entry);
	spin_unlock_irq(&entry->list->lock);
	hrtimer_cancel(&entry->timer);
}

void zwk_poll_entry_destroy(struct zwk_poll_entry *entry)
{
	if (entry->list)
		zwk_busy_poll_put(entry->list);
}
