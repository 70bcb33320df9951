// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Which SRQ an XRC target takes its receives from. ib_core keeps a domain for as long as it has
 * targets or SRQs, but those two may belong to different processes, and go in any order.
 */
#include "kmod/qp.h"
#include "kmod/queue/srq.h"
#include "kmod/queue/xrc.h"

static struct xarray *table_of(const struct zwk_srq *srq)
{
	return &zwk_xrcd(srq->ib.ext.xrc.xrcd)->srqs;
}

int zwk_xrc_add_srq(struct zwk_srq *srq)
{
	srq->ib.ext.xrc.srq_num = srq->number;
	INIT_LIST_HEAD(&srq->targets);
	return xa_insert_bh(table_of(srq), srq->number, srq, GFP_KERNEL);
}

void zwk_xrc_remove_srq(struct zwk_srq *srq)
{
	xa_erase_bh(table_of(srq), srq->number);
}

struct zwk_qp *zwk_xrc_find_target(struct zwk_srq *srq)
{
	struct zwk_qp *qp;

	xa_lock_bh(table_of(srq));
	qp = list_first_entry_or_null(&srq->targets, struct zwk_qp, wq.srq_node);
	/* A QP leaves the list before it drops its own reference. */
	if (qp)
		refcount_inc(&qp->refs);
	xa_unlock_bh(table_of(srq));
	return qp;
}

static struct zwk_srq *select_srq(struct zwk_qp *qp, u32 number)
{
	struct xarray *table = &qp->wq.xrcd->srqs;
	struct zwk_srq *old = qp->wq.srq, *srq;

	/* While it is still listed, which keeps the old one. */
	if (old && qp->wq.srq_waiter.waiting)
		zwk_srq_forget(old, qp);
	xa_lock_bh(table);
	if (old)
		list_del(&qp->wq.srq_node);
	srq = xa_load(table, number);
	if (srq)
		list_add(&qp->wq.srq_node, &srq->targets);
	xa_unlock_bh(table);
	qp->wq.srq = srq;
	return srq;
}

const void *zw_host_srq_select(struct zw_qp *core, u32 number)
{
	struct zwk_srq *srq = select_srq(zwk_qp_of(core), number);

	return srq ? srq->ib.pd : NULL;
}

void zwk_xrc_leave_srq(struct zwk_qp *qp)
{
	zw_qp_leave_srq(&qp->core);
	/* No SRQ has this number. */
	select_srq(qp, 0);
}
