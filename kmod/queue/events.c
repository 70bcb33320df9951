// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "kmod/qp.h"
#include "kmod/queue/events.h"

void zwk_qp_raise(struct zwk_qp *qp, enum ib_event_type type)
{
	struct ib_event event = {
		.device = qp->ib->device,
		.element.qp = qp->ib,
		.event = type,
	};

	if (!qp->wq.discarding && qp->ib->event_handler)
		qp->ib->event_handler(&event, qp->ib->qp_context);
}

/*
 * ULPs only log the event, and take a flush to be of their own making. So
 * their first flush becomes an error. Without it, iSER hears first from rdma_cm, and
 * fails the commands that come while it handles that.
 */
void zwk_qp_cut_off(struct zwk_qp *qp)
{
	zwk_qp_raise(qp, IB_EVENT_QP_FATAL);
	qp->wq.owes_failure = zwk_qp_is_ulp(qp);
}

void zwk_qp_raise_owed(struct zwk_qp *qp)
{
	if (qp->owes_established && qp->core.rx.heard) {
		qp->owes_established = false;
		zwk_qp_raise(qp, IB_EVENT_COMM_EST);
	}
	if (qp->owes_drained && zw_sq_is_drained(&qp->core)) {
		qp->owes_drained = false;
		zwk_qp_raise(qp, IB_EVENT_SQ_DRAINED);
	}
}
