/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * How the folders below this one have a QP run. These work in any context and take none
 * of the QP's locks: the holder of its mutex, a polling thread or a worker does the rest.
 */
#ifndef ZWK_SCHED_WAKE_H
#define ZWK_SCHED_WAKE_H

#include <linux/sizes.h>
#include <linux/types.h>

/* What a QP takes, and sends, in one softirq. */
#define ZWK_SOFTIRQ_INPUT	SZ_128K
#define ZWK_SOFTIRQ_OUTPUT	SZ_16K

struct zwk_qp;

enum zwk_event {
	ZWK_WOKEN,
	ZWK_ABORT,		/* fail it, if it needs the network or its device is going */
	ZWK_DISCARD,		/* close it, with no word to its process, which is exiting */
	ZWK_POLL_TIMEOUT,	/* no thread has come to busy-poll it in time */
};

void zwk_wake(struct zwk_qp *qp);
void zwk_wake_for(struct zwk_qp *qp, enum zwk_event event);
/*
 * For a ULP's small request, with bottom halves off. It is sent when they are next on, which
 * must be soon.
 */
void zwk_wake_in_softirq(struct zwk_qp *qp);
/* No later than @when, in jiffies; or than the core's @due, which may be ZW_NEVER. */
void zwk_wake_by(struct zwk_qp *qp, unsigned long when);
void zwk_wake_at(struct zwk_qp *qp, u64 due);
/* After unlocking the mutex: acts on a wake-up that came while it was held. */
void zwk_wake_pending(struct zwk_qp *qp);

#endif
