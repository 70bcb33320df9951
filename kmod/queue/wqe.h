/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A QP's work queues: they carry its requests to the core, and its completions to its CQs. */
#ifndef ZWK_QUEUE_WQE_H
#define ZWK_QUEUE_WQE_H

#include "core/srq.h"
#include "kmod/queue/ring.h"

struct zwk_qp;

struct zwk_wq {
	/* Fixed at creation */
	struct ib_qp_cap cap;
	struct zw_request *requests;
	struct zw_bound_sge *sges;
	struct zwk_xrcd *xrcd;		/* of an XRC target */

	struct zwk_srq *srq;		/* fixed too, but for an XRC target */
	struct list_head srq_node;	/* see xrc.c */
	struct zwk_ring send;
	struct zwk_ring recv;		/* unless it has an SRQ */
	struct zw_srq_waiter srq_waiter;
	u16 vlan;			/* of the datagram that a ULP is receiving */
	bool owes_failure;		/* see zwk_qp_cut_off() */
	bool answered;			/* a ULP has had data since its tasklet last sent */
	bool overrun;			/* a completion was lost */
	bool discarding;		/* completions and events are not wanted */
};

/* On failure, zwk_wq_destroy() undoes whatever was done. */
int zwk_wq_create(struct zwk_qp *qp, struct ib_udata *udata);
void zwk_wq_destroy(struct zwk_qp *qp);

/*
 * Tells the process whether it may post, and when to ring. With @congested, the send
 * ring will be looked at again unasked. Returns true if something was posted that
 * nobody will ring for.
 */
bool zwk_wq_publish(struct zwk_qp *qp, bool congested);

#endif
