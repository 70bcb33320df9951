/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_SCHED_SCHED_H
#define ZWK_SCHED_SCHED_H

#include <linux/interrupt.h>

#include "kmod/sched/busy_poll.h"
#include "kmod/sched/coalesce.h"
#include "kmod/tcp/close.h"

/* How long stopping waits for zero-copy pages. */
#define ZWK_STOP_TIME	HZ

struct zw_mr;
struct zw_negotiated;
struct zwk_conn;

struct zwk_sched {
	unsigned long events;		/* bits of enum zwk_event */
	struct workqueue_struct *queue;
	int cpu;			/* near which its worker runs, or WORK_CPU_UNBOUND */
	struct work_struct work;
	struct tasklet_struct tasklet;	/* a ULP's doorbell */
	struct timer_list timer;
	struct hrtimer hrtimer;
	struct zwk_poll_entry poll;
	u32 poll_delay;			/* for how long an event may wait for a busy poll */

	struct mutex lock;		/* see qp.h */
	struct {
		struct mem_cgroup *memcg;
		unsigned int flags;
	} holder;			/* what the lock's holder had before */
	struct zwk_coalesce coalesce;
	unsigned long connected_at;	/* the jiffies at RTR, and then at attaching */
};

void zwk_sched_init(struct zwk_qp *qp, struct zwk_cq *send_cq, struct zwk_cq *recv_cq);
void zwk_sched_destroy(struct zwk_qp *qp);

/* Process context; these lock the QP themselves. */
void zwk_sched_doorbell(struct zwk_qp *qp);
void zwk_sched_busy_poll(struct zwk_qp *qp);
/* Before its program ends it; see zw_qp_has_early_requests(). */
void zwk_sched_send_early_requests(struct zwk_qp *qp);
/* Afterwards the QP does not hold @region. */
void zwk_sched_revoke(struct zwk_qp *qp, const struct zw_mr *region);

void zwk_qp_lock(struct zwk_qp *qp);
void zwk_qp_unlock(struct zwk_qp *qp);

/* The rest need the QP locked. */
void zwk_sched_attach(struct zwk_qp *qp, struct zwk_conn *conn,
		      const struct zw_negotiated *negotiated);
void zwk_sched_run(struct zwk_qp *qp);
/* Begins to close; zwk_sched_run() carries on. */
void zwk_sched_close(struct zwk_qp *qp, enum zwk_urgency urgency);
/* Closes and flushes before it returns, and waits for the peer at most briefly. */
void zwk_sched_stop_by(struct zwk_qp *qp, unsigned long deadline);
void zwk_sched_stop(struct zwk_qp *qp);

#endif
