/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A context's QPs that have work which a polling thread of the process could do. */
#ifndef ZWK_AGENDA_H
#define ZWK_AGENDA_H

#include <linux/hrtimer.h>
#include <linux/kref.h>
#include <linux/mm_types.h>

struct zwk_qp;

/* Held by the context, its doorbell and its QPs. */
struct zwk_agenda {
	struct kref refs;
	unsigned long context;		/* zwk_context.serial */
	struct zw_busy_poll *shared;	/* a page */
	bool watched;			/* the process has mapped that */
	u64 exit_deadline;		/* see zwk_exit_deadline() */
	atomic_t visitors;		/* threads that are doing an item */
	spinlock_t lock;		/* guards the list, and the flags in the page */
	struct list_head items;
};

/* A QP's place there. */
struct zwk_item {
	struct zwk_agenda *agenda;	/* NULL for a kernel consumer */
	struct hrtimer timer;
	/* Under the agenda's lock */
	struct list_head node;
	u64 due;			/* 0 if a worker is coming anyway */
	bool retired;
};

struct zwk_agenda *zwk_agenda_create(unsigned long context);
void zwk_agenda_put(struct zwk_agenda *agenda);
int zwk_agenda_mmap(struct zwk_agenda *agenda, struct vm_area_struct *vma);
/* Takes the oldest item off. Returns its QP with a reference, or NULL. */
struct zwk_qp *zwk_agenda_take(struct zwk_agenda *agenda);

void zwk_item_init(struct zwk_item *item, struct zwk_agenda *agenda);
/* Takes it off for good, and stops its timer. */
void zwk_item_retire(struct zwk_item *item);
void zwk_item_destroy(struct zwk_item *item);

/* The rest work in any context. */

static inline bool zwk_item_is_watched(const struct zwk_item *item)
{
	return item->agenda && READ_ONCE(item->agenda->watched);
}

/* Unless it comes off within @patience nanoseconds, zwk_engine_overdue() is called. */
void zwk_item_hold(struct zwk_item *item, u32 patience);
/*
 * Holds it if @patience is not 0 and pollers have nothing else to do. Otherwise it is
 * listed with no time limit, and false says that a worker is needed as well.
 */
bool zwk_item_offer(struct zwk_item *item, u32 patience);
void zwk_item_withdraw(struct zwk_item *item);

#endif
