// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A thread that spins on an empty CQ has a CPU to spare, and a worker would have to take
 * that CPU from it, or the one that is sending. So a flag in a shared page asks it in.
 *
 * Nothing depends on its coming: an item has either a worker on its way or a timer. The
 * timer is left to run out, since stopping it for each message would cost more.
 */
#include <linux/mm.h>

#include "agenda.h"
#include "compat.h"
#include "engine.h"

struct zwk_agenda *zwk_agenda_create(unsigned long context)
{
	struct zwk_agenda *agenda = kzalloc(sizeof(*agenda), GFP_KERNEL_ACCOUNT);

	if (!agenda)
		return NULL;
	agenda->shared = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (!agenda->shared) {
		kfree(agenda);
		return NULL;
	}
	kref_init(&agenda->refs);
	agenda->context = context;
	spin_lock_init(&agenda->lock);
	INIT_LIST_HEAD(&agenda->items);
	return agenda;
}

static void free_agenda(struct kref *refs)
{
	struct zwk_agenda *agenda = container_of(refs, struct zwk_agenda, refs);

	/* A mapping holds the page itself. */
	put_page(virt_to_page(agenda->shared));
	kfree(agenda);
}

void zwk_agenda_put(struct zwk_agenda *agenda)
{
	kref_put(&agenda->refs, free_agenda);
}

/* The doorbell is open only for reading, so no shared mapping can write. */
int zwk_agenda_mmap(struct zwk_agenda *agenda, struct vm_area_struct *vma)
{
	int err;

	if (vma->vm_pgoff || vma_pages(vma) != 1 || !(vma->vm_flags & VM_MAYSHARE))
		return -EINVAL;
	err = vm_insert_page(vma, vma->vm_start, virt_to_page(agenda->shared));
	if (!err)
		WRITE_ONCE(agenda->watched, true);
	return err;
}

static void enlist(struct zwk_item *item)
{
	struct zwk_agenda *agenda = item->agenda;

	lockdep_assert_held(&agenda->lock);
	if (item->retired || !list_empty(&item->node))
		return;
	list_add_tail(&item->node, &agenda->items);
	/* A poller that sees this sees the completions that came before it. */
	smp_store_release(&agenda->shared->flags, ZW_BUSY_POLL_WORK);
}

static void unlist(struct zwk_item *item)
{
	struct zwk_agenda *agenda = item->agenda;

	lockdep_assert_held(&agenda->lock);
	list_del_init(&item->node);
	item->due = 0;
	if (list_empty(&agenda->items))
		WRITE_ONCE(agenda->shared->flags, 0);
}

static void start_timer(struct zwk_item *item)
{
	if (!hrtimer_is_queued(&item->timer))
		hrtimer_start(&item->timer, item->due, HRTIMER_MODE_ABS);
}

static void enlist_for(struct zwk_item *item, u32 patience)
{
	enlist(item);
	if (item->retired || item->due)
		return;
	item->due = ktime_get_ns() + patience;
	start_timer(item);
}

static enum hrtimer_restart item_expired(struct hrtimer *timer)
{
	struct zwk_item *item = container_of(timer, struct zwk_item, timer);
	unsigned long flags;
	bool overdue;

	spin_lock_irqsave(&item->agenda->lock, flags);
	overdue = item->due && item->due <= ktime_get_ns();
	if (overdue)
		item->due = 0;
	else if (item->due)
		start_timer(item);
	spin_unlock_irqrestore(&item->agenda->lock, flags);
	if (overdue)
		zwk_engine_overdue(container_of(item, struct zwk_qp, item));
	return HRTIMER_NORESTART;
}

void zwk_item_hold(struct zwk_item *item, u32 patience)
{
	unsigned long flags;

	spin_lock_irqsave(&item->agenda->lock, flags);
	enlist_for(item, patience);
	spin_unlock_irqrestore(&item->agenda->lock, flags);
}

/* Several busy QPs need several CPUs, which only workers can find. */
bool zwk_item_offer(struct zwk_item *item, u32 patience)
{
	struct zwk_agenda *agenda = item->agenda;
	unsigned long flags;
	bool held;

	spin_lock_irqsave(&agenda->lock, flags);
	enlist(item);
	held = patience && list_is_singular(&agenda->items) &&
	       !atomic_read(&agenda->visitors);
	if (held)
		enlist_for(item, patience);
	spin_unlock_irqrestore(&agenda->lock, flags);
	return held;
}

void zwk_item_withdraw(struct zwk_item *item)
{
	unsigned long flags;

	/* An item that is listed just now costs a needless visit at worst. */
	if (list_empty(&item->node))
		return;
	spin_lock_irqsave(&item->agenda->lock, flags);
	unlist(item);
	spin_unlock_irqrestore(&item->agenda->lock, flags);
}

struct zwk_qp *zwk_agenda_take(struct zwk_agenda *agenda)
{
	struct zwk_qp *qp;

	spin_lock_irq(&agenda->lock);
	qp = list_first_entry_or_null(&agenda->items, struct zwk_qp, item.node);
	if (qp) {
		unlist(&qp->item);
		if (!refcount_inc_not_zero(&qp->refs))
			qp = NULL;
	}
	spin_unlock_irq(&agenda->lock);
	return qp;
}

void zwk_item_init(struct zwk_item *item, struct zwk_agenda *agenda)
{
	INIT_LIST_HEAD(&item->node);
	if (!agenda)
		return;
	kref_get(&agenda->refs);
	item->agenda = agenda;
	hrtimer_setup(&item->timer, item_expired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
}

void zwk_item_retire(struct zwk_item *item)
{
	if (!item->agenda)
		return;
	spin_lock_irq(&item->agenda->lock);
	item->retired = true;
	unlist(item);
	spin_unlock_irq(&item->agenda->lock);
	hrtimer_cancel(&item->timer);
}

void zwk_item_destroy(struct zwk_item *item)
{
	if (item->agenda)
		zwk_agenda_put(item->agenda);
}
