// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Carries work between a QP's rings and the core. */
#include <linux/nospec.h>

#include "kmod/diag/trace.h"
#include "kmod/queue/cq.h"
#include "kmod/queue/srq.h"
#include "kmod/queue/wqe.h"

int zwk_wq_create(struct zwk_qp *qp, struct ib_udata *udata)
{
	bool initiator = qp->ib->qp_type == IB_QPT_XRC_INI;
	struct ib_qp_cap *cap = &qp->wq.cap;
	struct zw_qp_resp resp = {};
	u32 stride;
	int err;

	stride = max_t(u32, cap->max_send_sge * sizeof(struct zw_sge),
		       cap->max_inline_data);
	stride = ALIGN(sizeof(struct zw_send_entry) + stride, 64);
	err = zwk_ring_create(&qp->wq.send, udata, cap->max_send_wr, stride,
			      &resp.send);
	if (err)
		return err;
	cap->max_send_wr = qp->wq.send.core.entries;
	cap->max_inline_data = min_t(u32, stride - sizeof(struct zw_send_entry),
				     ZW_MAX_INLINE);
	qp->wq.send.core.max_sge = cap->max_send_sge;
	qp->wq.send.core.max_inline = cap->max_inline_data;

	if (!qp->wq.srq)
		err = zwk_ring_create_recv(&qp->wq.recv, initiator ? NULL : udata,
					   &cap->max_recv_wr, cap->max_recv_sge, &resp.recv);
	if (err)
		return err;
	/* An XRC QP's unused rings are not mapped, and stay empty. */
	if (initiator)
		cap->max_recv_wr = 0;

	qp->wq.requests = kvcalloc(cap->max_send_wr, sizeof(*qp->wq.requests),
				   GFP_KERNEL_ACCOUNT);
	qp->wq.sges = kvcalloc(cap->max_send_wr * cap->max_send_sge,
			       sizeof(*qp->wq.sges), GFP_KERNEL_ACCOUNT);
	if (!qp->wq.requests || !qp->wq.sges)
		return -ENOMEM;
	return zwk_respond(udata, &resp, sizeof(resp));
}

void zwk_wq_destroy(struct zwk_qp *qp)
{
	kvfree(qp->wq.sges);
	kvfree(qp->wq.requests);
	zwk_ring_destroy(&qp->wq.recv);
	zwk_ring_destroy(&qp->wq.send);
}

bool zw_host_send_fetch(struct zw_qp *core, u32 index, struct zw_request *req)
{
	struct zwk_qp *qp = zwk_qp_of(core);

	if (!zw_send_ring_fetch(&qp->wq.send.core, core, index, req))
		return false;
	trace_zwarp_request(qp, req);
	return true;
}

void zw_host_send_retire(struct zw_qp *core, u32 index)
{
	zw_ring_consumed(&zwk_qp_of(core)->wq.send.core, index);
}

u32 zw_host_recv_count(struct zw_qp *core)
{
	struct zwk_qp *qp = zwk_qp_of(core);

	return qp->wq.srq ? zwk_srq_count(qp->wq.srq, qp) : zw_recv_ring_count(&qp->wq.recv.core);
}

bool zw_host_recv_take(struct zw_qp *core, struct zw_receive *recv)
{
	struct zwk_qp *qp = zwk_qp_of(core);

	return qp->wq.srq ? zwk_srq_take(qp->wq.srq, qp, recv) :
			 zw_recv_ring_take(&qp->wq.recv.core, recv);
}

/* A reset frees all of a send ring, but other QPs go on using an SRQ. */
static noinline void drop_completion(struct zwk_qp *qp, const struct zw_completion *done)
{
	if (!zw_completion_is_recv(done))
		return;
	if (qp->wq.srq)
		zwk_srq_drop(qp->wq.srq);
	else
		zw_recv_ring_drop(&qp->wq.recv.core);
}

static struct zwk_cq *cq_of(const struct zwk_qp *qp, bool recv)
{
	if (recv && qp->wq.xrcd)
		return zwk_cq(qp->wq.srq->ib.ext.cq);
	return zwk_cq(recv ? qp->ib->recv_cq : qp->ib->send_cq);
}

void zw_host_complete(struct zw_qp *core, const struct zw_completion *done)
{
	struct zwk_qp *qp = zwk_qp_of(core);
	bool recv = zw_completion_is_recv(done);
	struct zwk_cq *cq = cq_of(qp, recv);
	struct zw_completion_entry entry;

	zw_completion_encode(core, done, qp->ib->qp_num, &entry);
	if (zwk_qp_is_ulp(qp)) {
		entry.kernel_qp = (uintptr_t)qp->ib;
		entry.kernel_vlan = qp->wq.vlan;
		qp->wq.answered |= recv || done->op == ZW_OP_READ;
	}
	if (qp->wq.owes_failure && done->status == ZW_FLUSHED) {
		qp->wq.owes_failure = false;
		entry.status = IB_WC_FATAL_ERR;
	}
	if (qp->wq.discarding)
		return drop_completion(qp, done);

	if (unlikely(done->status) && done->status != ZW_FLUSHED)
		zwk_history_error(qp, recv ? ZWK_RECEIVE_FAILED : ZWK_REQUEST_FAILED, done->status);
	trace_zwarp_completion(qp, &entry);
	if (zwk_cq_add(cq, &entry, zw_completion_is_solicited(done)))
		return zw_completion_added(core, done, READ_ONCE(cq->tail));
	zwk_history_error(qp, ZWK_OVERRUN, 0);
	qp->wq.overrun = true;
	drop_completion(qp, done);
}

/*
 * A ULP drains its QP before it destroys it, and an XRC target's completions outlast it. So
 * nothing need wait for their polls.
 */
bool zw_host_cq_holds(struct zw_qp *core, bool recv, u32 end)
{
	struct zwk_qp *qp = zwk_qp_of(core);

	return !zwk_qp_is_ulp(qp) && !qp->wq.xrcd && !(recv && core->setup.xrc) &&
	       zwk_cq_holds(cq_of(qp, recv), end);
}

bool zwk_wq_publish(struct zwk_qp *qp, bool congested)
{
	struct zwk_wq *wq = &qp->wq;
	/* A ULP posts to the end, in order to drain. */
	bool gone = READ_ONCE(qp->device->gone) && !zwk_qp_is_ulp(qp);
	bool missed = zw_rings_publish(&qp->core, &wq->send.core, wq->srq ? NULL : &wq->recv.core,
				       congested, gone);

	if (wq->srq)
		zwk_srq_update(wq->srq, qp);
	return missed;
}
