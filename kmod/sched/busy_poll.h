/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A context's QPs that have work which a polling thread of the process could do. */
#ifndef ZWK_SCHED_BUSY_POLL_H
#define ZWK_SCHED_BUSY_POLL_H

#include <linux/hrtimer.h>
#include <linux/kref.h>
#include <linux/mm_types.h>

struct zwk_qp;

/* Held by the context, its doorbell and its QPs. */
struct zwk_busy_poll {
	struct kref refs;
	struct zw_busy_poll *shared;	/* a page */
	u64 exit_deadline;		/* see exit_deadline() */
	atomic_t pollers;		/* threads that are running a QP */
	spinlock_t lock;		/* guards the list, and the flags in the page */
	struct list_head entries;
};

/* A QP's place there. */
struct zwk_poll_entry {
	struct zwk_busy_poll *list;	/* NULL for a ULP */
	struct hrtimer timer;
	/* Under the list's lock */
	struct list_head node;
	u64 due;			/* 0 if a worker is coming anyway */
	bool disabled;
};

struct zwk_busy_poll *zwk_busy_poll_create(void);
void zwk_busy_poll_put(struct zwk_busy_poll *list);
int zwk_busy_poll_mmap(struct zwk_busy_poll *list, struct vm_area_struct *vma);
/* Takes the oldest entry off. Returns its QP with a reference, or NULL. */
struct zwk_qp *zwk_busy_poll_take(struct zwk_busy_poll *list);

void zwk_poll_entry_init(struct zwk_poll_entry *entry, struct zwk_busy_poll *list);
/* Takes it off for good, and stops its timer. */
void zwk_poll_entry_disable(struct zwk_poll_entry *entry);
void zwk_poll_entry_destroy(struct zwk_poll_entry *entry);

/* The rest work in any context. */

static inline bool zwk_poll_entry_is_polled(const struct zwk_poll_entry *entry)
{
	return entry->list;
}

/* Unless it comes off within @delay nanoseconds, the QP gets ZWK_POLL_TIMEOUT. */
void zwk_poll_entry_hold(struct zwk_poll_entry *entry, u32 delay);
/*
 * Holds it if @delay is not 0 and pollers have nothing else to do. Otherwise it is
 * listed with no time limit, and false says that a worker is needed as well.
 */
bool zwk_poll_entry_offer(struct zwk_poll_entry *entry, u32 delay);
void zwk_poll_entry_remove(struct zwk_poll_entry *entry);

#endif
