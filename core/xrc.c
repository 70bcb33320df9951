// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * XRC. Each of an initiator's requests names an SRQ in the domain of its target. That SRQ gives
 * the receive, and its PD is the one that keys are checked against.
 *
 * The number travels in a message of its own, whenever it changes. That message is never
 * dropped, so both ends agree on the latest number even when requests are sent again.
 */
#include "internal.h"

bool zw_xrc_name_srq(struct zw_qp *qp)
{
	u32 number = zw_slot(&qp->sq, qp->sq.sent)->srq_num;

	if (number != qp->ext.srq_sent && !zw_ext_put_srq(qp, number))
		return false;
	qp->ext.srq_sent = number;
	return true;
}

static void use_srq(struct zw_qp *qp, u32 number, const void *pd)
{
	qp->rq.srq_num = number;
	qp->setup.srq_pd = pd;
	qp->pd = pd;
}

u32 zw_xrc_open(struct zw_qp *qp)
{
	u32 number = qp->ext.srq_received;

	if (qp->setup.xrc == ZW_XRC_INITIATOR)
		return ZW_ERR_OPCODE;
	if (qp->pd && number == qp->rq.srq_num)
		return ZW_NO_ERROR;
	/* The receive in hand has to complete on its own SRQ. */
	if (qp->rq.filling)
		return ZW_ERR_MALFORMED;
	use_srq(qp, number, zw_host_srq_select(qp, number));
	return qp->pd ? ZW_NO_ERROR : ZW_ERR_QUEUE;
}

void zw_qp_leave_srq(struct zw_qp *qp)
{
	if (qp->rq.filling) {
		zw_sges_release(qp->rq.receive.sges, qp->rq.receive.num_sge);
		qp->rq.filling = false;
		if (qp->state == ZW_RUNNING)
			zw_qp_fail(qp, ZW_ERR_QUEUE);
	}
	/* No receive will come, which the Send is to find out. */
	if (qp->rq.rnr)
		zw_ext_ready(qp);
	use_srq(qp, 0, NULL);
}
