// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Shared receive queues. */
#include "kmod/qp.h"
#include "kmod/queue/srq.h"
#include "kmod/sched/wake.h"

/* For doorbells, which hold its lock for as long as they use an SRQ. */
static DEFINE_XARRAY_FLAGS(srqs, XA_FLAGS_ACCOUNT);

static int check_attr(struct ib_device *ibdev, const struct ib_srq_init_attr *init)
{
	if (init->srq_type != IB_SRQT_BASIC &&
	    (init->srq_type != IB_SRQT_XRC || !init->ext.xrc.xrcd))
		return zwk_refuse(ibdev, -EOPNOTSUPP, "only basic and XRC SRQs are supported");
	if (!init->attr.max_wr || init->attr.max_wr > ZW_MAX_WR ||
	    init->attr.max_sge > ZW_MAX_SGE)
		return zwk_refuse(ibdev, -EINVAL,
				  "an SRQ has 1 to %d requests of at most %d SGEs",
				  ZW_MAX_WR, ZW_MAX_SGE);
	return 0;
}

int zwk_srq_init(struct zwk_srq *srq, struct ib_srq_init_attr *init, struct ib_udata *udata)
{
	struct zwk_device *device = zwk_device(srq->ib.device);
	struct zw_srq_resp resp = {};
	int err;

	err = zwk_check_udata(&device->ib, udata, 0) ?:
	      check_attr(&device->ib, init) ?:
	      zwk_device_charge(&device->ib, &device->srqs, ZW_MAX_SRQ, "SRQs", !udata);
	if (err)
		return err;
	spin_lock_init(&srq->lock);
	srq->doorbell = udata ? zwk_ucontext_of(udata)->doorbell : 0;
	err = zwk_reserve_random(&srqs, &srq->number);
	if (err)
		goto uncharge;
	resp.number = srq->number;
	err = zwk_ring_create_recv(&srq->rq, udata, &init->attr.max_wr,
				   init->attr.max_sge, &resp.ring) ?:
	      zwk_respond(udata, &resp, sizeof(resp));
	if (err)
		goto release;
	xa_store(&srqs, srq->number, srq, GFP_KERNEL);
	return 0;

release:
	zwk_ring_destroy(&srq->rq);
	xa_erase(&srqs, srq->number);
uncharge:
	atomic_dec(&device->srqs);
	return err;
}

int zwk_modify_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr,
		   enum ib_srq_attr_mask mask, struct ib_udata *udata)
{
	struct zwk_srq *srq = zwk_srq(ibsrq);
	int err = zwk_check_udata(ibsrq->device, udata, 0);
	unsigned long flags;

	if (err || !mask)
		return err;
	if (mask & ~IB_SRQ_LIMIT)
		return zwk_refuse(ibsrq->device, -EOPNOTSUPP,
				  "only an SRQ's limit can be changed");
	if (attr->srq_limit > srq->rq.core.entries)
		return zwk_refuse(ibsrq->device, -EINVAL,
				  "an SRQ's limit cannot exceed its size");
	spin_lock_irqsave(&srq->lock, flags);
	srq->limit = attr->srq_limit;
	spin_unlock_irqrestore(&srq->lock, flags);
	return 0;
}

int zwk_query_srq(struct ib_srq *ibsrq, struct ib_srq_attr *attr)
{
	struct zwk_srq *srq = zwk_srq(ibsrq);

	attr->max_wr = srq->rq.core.entries;
	attr->max_sge = srq->rq.core.max_sge;
	attr->srq_limit = READ_ONCE(srq->limit);
	return 0;
}

void zwk_srq_free(struct zwk_srq *srq)
{
	xa_erase(&srqs, srq->number);
	zwk_ring_quiesce(&srq->rq);
	zwk_ring_destroy(&srq->rq);
	atomic_dec(&zwk_device(srq->ib.device)->srqs);
}

static u32 available(const struct zwk_srq *srq, const struct zwk_qp *qp)
{
	lockdep_assert_held(&srq->lock);
	return zw_srq_available(&srq->waiters, &qp->wq.srq_waiter,
				zw_recv_ring_count(&srq->rq.core));
}

u32 zwk_srq_count(struct zwk_srq *srq, struct zwk_qp *qp)
{
	unsigned long flags;
	u32 count;

	spin_lock_irqsave(&srq->lock, flags);
	count = available(srq, qp);
	spin_unlock_irqrestore(&srq->lock, flags);
	return count;
}

bool zwk_srq_take(struct zwk_srq *srq, struct zwk_qp *qp, struct zw_receive *recv)
{
	struct ib_event event = {
		.device = srq->ib.device,
		.element.srq = &srq->ib,
		.event = IB_EVENT_SRQ_LIMIT_REACHED,
	};
	unsigned long flags;
	bool taken, low;

	spin_lock_irqsave(&srq->lock, flags);
	taken = available(srq, qp) && zw_recv_ring_take(&srq->rq.core, recv);
	if (taken)
		zw_srq_leave(&srq->waiters, &qp->wq.srq_waiter);
	low = taken && zw_recv_ring_count(&srq->rq.core) < srq->limit;
	if (low)
		srq->limit = 0;
	spin_unlock_irqrestore(&srq->lock, flags);

	if (low && srq->ib.event_handler)
		srq->ib.event_handler(&event, srq->ib.srq_context);
	return taken;
}

void zwk_srq_drop(struct zwk_srq *srq)
{
	unsigned long flags;

	spin_lock_irqsave(&srq->lock, flags);
	zw_recv_ring_drop(&srq->rq.core);
	spin_unlock_irqrestore(&srq->lock, flags);
}

static void serve_waiters(struct zwk_srq *srq)
{
	struct zw_srq_waiters *all = &srq->waiters;
	struct zw_srq_waiter *next;

	lockdep_assert_held(&srq->lock);
	do {
		while ((next = zw_srq_reserve(all, zw_recv_ring_count(&srq->rq.core))))
			zwk_wake(container_of(next, struct zwk_qp, wq.srq_waiter));
	} while (zw_ring_set_flags(&srq->rq.core, all->first ? ZW_RING_DOORBELL : 0));
}

void zwk_srq_update(struct zwk_srq *srq, struct zwk_qp *qp)
{
	struct zw_srq_waiter *waiter = &qp->wq.srq_waiter;
	unsigned long flags;
	u64 now;

	if (!zw_srq_concerns(waiter, &qp->core))
		return;
	now = ktime_get_ns();
	spin_lock_irqsave(&srq->lock, flags);
	zw_srq_update(&srq->waiters, waiter, &qp->core, now);
	serve_waiters(srq);
	spin_unlock_irqrestore(&srq->lock, flags);
	if (waiter->deadline)
		zwk_wake_at(qp, waiter->deadline);
}

void zwk_srq_forget(struct zwk_srq *srq, struct zwk_qp *qp)
{
	unsigned long flags;

	spin_lock_irqsave(&srq->lock, flags);
	zw_srq_leave(&srq->waiters, &qp->wq.srq_waiter);
	serve_waiters(srq);
	spin_unlock_irqrestore(&srq->lock, flags);
}

void zwk_srq_wake_waiters(struct zwk_srq *srq)
{
	unsigned long flags;

	spin_lock_irqsave(&srq->lock, flags);
	serve_waiters(srq);
	spin_unlock_irqrestore(&srq->lock, flags);
}

int zwk_srq_doorbell(unsigned long number, unsigned long doorbell)
{
	struct zwk_srq *srq;
	int err = -EINVAL;

	xa_lock(&srqs);
	srq = xa_load(&srqs, number);
	if (srq && srq->doorbell == doorbell) {
		zwk_srq_wake_waiters(srq);
		err = 0;
	}
	xa_unlock(&srqs);
	return err;
}
