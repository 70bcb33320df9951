/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * QPs that found an SRQ empty get its receives in turn, one each.
 *
 * After an RNR NAK a Send takes a round trip to come again, and a nearer or busier peer would
 * win every race. So the QP whose turn it is has a receive reserved. Its peer may never
 * send, so the reservation lapses. The host guards all this with the SRQ's lock.
 */
#ifndef ZW_CORE_SRQ_H
#define ZW_CORE_SRQ_H

#include "qp.h"

/* In nanoseconds; longer than a round trip between continents. Each lapse doubles it. */
#define ZW_RESERVATION_TIME	500000000ULL
#define ZW_LAPSES_MAX		5

/* Both start as zeros. */
struct zw_srq_waiter {
	struct zw_srq_waiter *previous, *next;
	u64 deadline;		/* of its reservation, once its QP has seen that */
	u8 lapses;		/* since it last took a reserved receive */
	bool reserved;
	bool waiting;		/* only its own QP changes this */
};

struct zw_srq_waiters {
	struct zw_srq_waiter *first, *last;	/* those without a reservation */
	u32 count;
	u32 reserved;
};

/* How many of the @posted receives a QP may take. */
static inline u32 zw_srq_available(const struct zw_srq_waiters *all,
				   const struct zw_srq_waiter *waiter, u32 posted)
{
	if (waiter->waiting)
		return waiter->reserved && posted;
	return posted > all->count ? posted - all->count : 0;
}

static inline void zw_srq_unlink(struct zw_srq_waiters *all, struct zw_srq_waiter *waiter)
{
	*(waiter->previous ? &waiter->previous->next : &all->first) = waiter->next;
	*(waiter->next ? &waiter->next->previous : &all->last) = waiter->previous;
}

/* For a QP that has taken a receive, or wants none any more. */
static inline void zw_srq_leave(struct zw_srq_waiters *all, struct zw_srq_waiter *waiter)
{
	if (!waiter->waiting)
		return;
	if (waiter->reserved)
		all->reserved--;
	else
		zw_srq_unlink(all, waiter);
	all->count--;
	memset(waiter, 0, sizeof(*waiter));
}

/* Whether zw_srq_update() has anything to do. This needs no lock. */
static inline bool zw_srq_concerns(const struct zw_srq_waiter *waiter, const struct zw_qp *qp)
{
	return waiter->waiting || qp->rq.rnr;
}

/* After the QP has run. It must run again by the waiter's deadline, if that is not 0. */
static inline void zw_srq_update(struct zw_srq_waiters *all, struct zw_srq_waiter *waiter,
				 const struct zw_qp *qp, u64 now)
{
	u8 lapses = waiter->lapses;

	if (waiter->reserved && !waiter->deadline)
		waiter->deadline = now + (ZW_RESERVATION_TIME << lapses);
	if (waiter->reserved && now >= waiter->deadline) {
		zw_srq_leave(all, waiter);
		waiter->lapses = zw_min(lapses + 1, ZW_LAPSES_MAX);
	} else if (waiter->reserved ? qp->state != ZW_RUNNING : !qp->rq.rnr) {
		zw_srq_leave(all, waiter);
	}
	if (waiter->waiting || !qp->rq.rnr)
		return;
	waiter->waiting = true;
	waiter->previous = all->last;
	*(all->last ? &all->last->next : &all->first) = waiter;
	all->last = waiter;
	all->count++;
}

/* Reserves one more receive if it can, and returns the waiter whose QP is to be run. */
static inline struct zw_srq_waiter *zw_srq_reserve(struct zw_srq_waiters *all, u32 posted)
{
	struct zw_srq_waiter *waiter = all->first;

	if (!waiter || posted <= all->reserved)
		return NULL;
	zw_srq_unlink(all, waiter);
	waiter->reserved = true;
	all->reserved++;
	return waiter;
}

#endif
