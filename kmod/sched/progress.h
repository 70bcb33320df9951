/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_SCHED_PROGRESS_H
#define ZWK_SCHED_PROGRESS_H

#include <linux/types.h>

struct zwk_qp;

/* How events go up to the folder that connects a QP. They are called with it locked. */
struct zwk_transport {
	/* While it has no connection. Returns whether there is more to do at once. */
	bool (*advance)(struct zwk_qp *qp);
	/* Each time that it runs in the error state, flushed. May be NULL. */
	void (*closed)(struct zwk_qp *qp);

	/* Only for a QP that outlives its connections: */
	/* Its peer has been heard on a new one. This may be in the socket's callback. */
	void (*opened)(struct zwk_qp *qp);
	void (*conn_lost)(struct zwk_qp *qp, bool was_used);
	/* While it has none: whether rdma_cm has connected it. */
	bool (*is_from_cm)(struct zwk_qp *qp);
};

/* These return whether there is more to do at once. */
bool zwk_progress(struct zwk_qp *qp);
bool zwk_progress_in_softirq(struct zwk_qp *qp);
bool zwk_progress_in_callback(struct zwk_qp *qp);

#endif
