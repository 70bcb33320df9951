// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A thread that spins on an empty CQ has a CPU to spare, and a worker would have to take
 * that CPU from it, or the one that is sending. So a word in the CQ's ring asks it in.
 * A QP is listed on both its CQs, and QPs that share no CQ share no list.
 *
 * Nothing depends on its coming: an entry has either a worker on its way or a timer. The
 * timer is left to run out, since stopping it for each message would cost more.
 */
#include "kmod/base/compat.h"
#include "kmod/qp.h"
#include "kmod/queue/cq.h"
#include "kmod/sched/busy_poll.h"
#include "kmod/sched/wake.h"

#define for_each_poll_node(node, entry) \
	for (struct zwk_poll_node *node = (entry)->nodes; \
	     node < (entry)->nodes + (entry)->count; node++)

/* They are in the order of their addresses. */
static unsigned long lock_lists(struct zwk_poll_entry *entry)
	__acquires(&entry->nodes[0].list->lock)
{
	unsigned long flags;

	spin_lock_irqsave(&entry->nodes[0].list->lock, flags);
	if (entry->count > 1) {
		spin_lock_nested(&entry->nodes[1].list->lock, SINGLE_DEPTH_NESTING);
		__release(&entry->nodes[1].list->lock);
	}
	return flags;
}

static void unlock_lists(struct zwk_poll_entry *entry, unsigned long flags)
	__releases(&entry->nodes[0].list->lock)
{
	if (entry->count > 1) {
		__acquire(&entry->nodes[1].list->lock);
		spin_unlock(&entry->nodes[1].list->lock);
	}
	spin_unlock_irqrestore(&entry->nodes[0].list->lock, flags);
}

static void show_first(struct zwk_busy_poll *list)
{
	struct zwk_poll_node *first = list_first_entry_or_null(&list->nodes, typeof(*first), link);

	lockdep_assert_held(&list->lock);
	/* A poller that sees this sees the completions that came before it. */
	smp_store_release(list->first, first ? first->qp_num : 0);
}

static void add_entry(struct zwk_poll_entry *entry)
{
	if (entry->disabled || entry->listed)
		return;
	WRITE_ONCE(entry->listed, true);
	for_each_poll_node(node, entry) {
		list_add_tail(&node->link, &node->list->nodes);
		show_first(node->list);
	}
}

static bool remove_entry(struct zwk_poll_entry *entry)
{
	if (!entry->listed)
		return false;
	WRITE_ONCE(entry->listed, false);
	entry->due = 0;
	for_each_poll_node(node, entry) {
		list_del(&node->link);
		show_first(node->list);
	}
	return true;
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
	unsigned long flags = lock_lists(entry);
	bool overdue = entry->due && entry->due <= ktime_get_ns();

	if (overdue)
		entry->due = 0;
	else if (entry->due)
		start_timer(entry);
	unlock_lists(entry, flags);
	if (overdue)
		zwk_wake_for(container_of(entry, struct zwk_qp, sched.poll), ZWK_POLL_TIMEOUT);
	return HRTIMER_NORESTART;
}

void zwk_poll_entry_hold(struct zwk_poll_entry *entry, u32 delay)
{
	unsigned long flags = lock_lists(entry);

	add_entry_for(entry, delay);
	unlock_lists(entry, flags);
}

/* Several busy QPs need several CPUs, which only workers can find. */
bool zwk_poll_entry_offer(struct zwk_poll_entry *entry, u32 delay)
{
	unsigned long flags = lock_lists(entry);
	bool held = delay;

	add_entry(entry);
	for_each_poll_node(node, entry)
		held &= list_is_singular(&node->list->nodes) && !atomic_read(&node->list->pollers);
	if (held)
		add_entry_for(entry, delay);
	unlock_lists(entry, flags);
	return held;
}

bool zwk_poll_entry_remove(struct zwk_poll_entry *entry)
{
	unsigned long flags;
	bool listed;

	/* An entry that is listed just now costs a needless poll at worst. */
	if (!READ_ONCE(entry->listed))
		return false;
	flags = lock_lists(entry);
	listed = remove_entry(entry);
	unlock_lists(entry, flags);
	return listed;
}

void zwk_poll_entry_count_poller(struct zwk_poll_entry *entry, int change)
{
	for_each_poll_node(node, entry)
		atomic_add(change, &node->list->pollers);
}

void zwk_poll_entry_init(struct zwk_poll_entry *entry, u32 qp_num, struct zwk_cq *one,
			 struct zwk_cq *other)
{
	entry->count = one == other ? 1 : 2;
	entry->nodes[0].list = &min(one, other)->busy_poll;
	entry->nodes[1].list = &max(one, other)->busy_poll;
	for_each_poll_node(node, entry)
		node->qp_num = qp_num;
	hrtimer_setup(&entry->timer, entry_expired, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
}

void zwk_poll_entry_disable(struct zwk_poll_entry *entry)
{
	unsigned long flags;

	if (!zwk_poll_entry_is_polled(entry))
		return;
	flags = lock_lists(entry);
	entry->disabled = true;
	remove_entry(entry);
	unlock_lists(entry, flags);
	hrtimer_cancel(&entry->timer);
}
