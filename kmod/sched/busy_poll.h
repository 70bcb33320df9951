/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A QP's place on its CQs' lists of work that a polling thread of the process could do. */
#ifndef ZWK_SCHED_BUSY_POLL_H
#define ZWK_SCHED_BUSY_POLL_H

#include <linux/hrtimer.h>

struct zwk_cq;

struct zwk_poll_node {
	struct zwk_busy_poll *list;
	struct list_head link;
	u32 qp_num;
};

struct zwk_poll_entry {
	u8 count;			/* of its CQs; 0 for a ULP */
	struct hrtimer timer;
	/* Under the locks of all its lists */
	struct zwk_poll_node nodes[2];
	u64 due;			/* 0 if a worker is coming anyway */
	bool listed;
	bool disabled;
};

void zwk_poll_entry_init(struct zwk_poll_entry *entry, u32 qp_num, struct zwk_cq *one,
			 struct zwk_cq *other);
/* Takes it off for good, and stops its timer. */
void zwk_poll_entry_disable(struct zwk_poll_entry *entry);

/* The rest work in any context. */

static inline bool zwk_poll_entry_is_polled(const struct zwk_poll_entry *entry)
{
	return entry->count;
}

/* Unless it comes off within @delay nanoseconds, the QP gets ZWK_POLL_TIMEOUT. */
void zwk_poll_entry_hold(struct zwk_poll_entry *entry, u32 delay);
/*
 * Holds it if @delay is not 0 and pollers have nothing else to do. Otherwise it is
 * listed with no time limit, and false says that a worker is needed as well.
 */
bool zwk_poll_entry_offer(struct zwk_poll_entry *entry, u32 delay);
/* Returns whether it was listed. */
bool zwk_poll_entry_remove(struct zwk_poll_entry *entry);
/* A polling thread begins (1) or ceases (-1) to run the QP. */
void zwk_poll_entry_count_poller(struct zwk_poll_entry *entry, int change);

#endif
