/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A queue pair: each folder has its part of it. Locks, outermost first:
 *
 *   zwk_pd.lock  ->  zwk_sched.lock  ->  the socket's lock  ->  spinlocks
 *
 * A QP is "locked" by whoever holds its socket's lock if it has a connection, and its mutex
 * otherwise. Process context takes both, through zwk_qp_lock(); the receive callback has
 * only the socket's.
 */
#ifndef ZWK_QP_H
#define ZWK_QP_H

#include "core/waits.h"
#include "kmod/cm/direct.h"
#include "kmod/cm/ibcm.h"
#include "kmod/cm/proxy.h"
#include "kmod/device/device.h"
#include "kmod/diag/history.h"
#include "kmod/net/owner.h"
#include "kmod/queue/wqe.h"
#include "kmod/sched/sched.h"
#include "kmod/udp/rx.h"
#include "kmod/verbs/pd.h"

struct zwk_qp {
	/* Fixed at creation */
	struct ib_qp *ib;
	struct zwk_device *device;
	struct zwk_ucontext *context;	/* unless it is a ULP's, or an XRC target */
	struct zwk_owner owner;
	struct zwk_port *port;		/* unless it is QP1, or a ULP's on an iWARP link */
	struct zwk_ud_port *ud;		/* if it is UD or QP1 */

	refcount_t refs;		/* the table's, and one for each lookup */
	struct completion unused;
	struct zwk_proxy proxy;
	struct zwk_pd_user own_pd, srq_pd;
	struct zwk_sched sched;
	struct zwk_ibcm ibcm;

	/* Under the mutex */
	struct iw_cm_id *cm_id;		/* held while it is owed an event */
	struct zwk_active *active;

	/* These change under both locks. */
	const struct zwk_transport *transport;
	struct zwk_conn *conn;

	/* While it is locked */
	struct zwk_wq wq;
	struct zwk_direct direct;
	struct zwk_odp_fault *faults[2];	/* for reading and for writing */
	struct zwk_backlog backlog;
	bool has_mws;
	struct zw_qp core;
	struct zwk_history history;
};

static inline struct zwk_qp *zwk_qp_of(struct zw_qp *core)
{
	return container_of(core, struct zwk_qp, core);
}

static inline bool zwk_qp_is_ulp(const struct zwk_qp *qp)
{
	return zwk_owner_is_kernel(&qp->owner);
}

/* How it reaches its peers. This needs the QP locked. */
static inline const char *zwk_qp_via(const struct zwk_qp *qp)
{
	if (qp->core.setup.transport == ZW_UD)
		return "udp";
	if (qp->core.setup.transport == ZW_IWARP || READ_ONCE(qp->ibcm.state) != ZWK_IBCM_NONE)
		return "rdma_cm";
	return "by_hand";
}

#endif
