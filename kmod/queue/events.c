// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "kmod/qp.h"
#include "kmod/queue/events.h"

static_assert((int)ZW_EVENT_LAST_WQE_REACHED == IB_EVENT_QP_LAST_WQE_REACHED);

void zwk_qp_raise(struct zwk_qp *qp, enum zw_event type)
{
	struct ib_event event = {
		.device = qp->ib->device,
		.element.qp = qp->ib,
		.event = (enum ib_event_type)type,
	};

	if (type && !qp->wq.discarding && qp->ib->event_handler)
		qp->ib->event_handler(&event, qp->ib->qp_context);
}

/*
 * ULPs only log the event, and take a flush to be of their own making. So
 * their first flush becomes an error. Without it, iSER hears first from rdma_cm, and
 * fails the commands that come while it handles that.
 */
void zwk_qp_cut_off(struct zwk_qp *qp)
{
	zwk_qp_raise(qp, ZW_EVENT_QP_FATAL);
	qp->wq.owes_failure = zwk_qp_is_ulp(qp);
}
