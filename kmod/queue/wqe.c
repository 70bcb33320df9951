// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Carries work between a QP's rings and the core. */
#include <linux/nospec.h>

#include "kmod/diag/trace.h"
#include "kmod/queue/cq.h"
#include "kmod/queue/srq.h"
#include "kmod/queue/wqe.h"

#define SEND_FLAGS (ZW_SEND_FENCE | ZW_SEND_SIGNALED | ZW_SEND_SOLICITED)

static_assert(ZW_SEND_FENCE == ZW_WORK_FENCE);
static_assert(ZW_SEND_SIGNALED == ZW_WORK_SIGNALED);
static_assert(ZW_SEND_SOLICITED == ZW_WORK_SOLICITED);

static const struct operation {
	bool known;
	u8 op, flags;
	bool kernel_only;
} operations[] = {
	[IB_UVERBS_WR_RDMA_WRITE] = { true, ZW_OP_WRITE },
	[IB_UVERBS_WR_RDMA_WRITE_WITH_IMM] = { true, ZW_OP_WRITE, ZW_WORK_IMMEDIATE },
	[IB_UVERBS_WR_SEND] = { true, ZW_OP_SEND },
	[IB_UVERBS_WR_SEND_WITH_IMM] = { true, ZW_OP_SEND, ZW_WORK_IMMEDIATE },
	[IB_UVERBS_WR_RDMA_READ] = { true, ZW_OP_READ },
	[IB_UVERBS_WR_ATOMIC_CMP_AND_SWP] = { true, ZW_OP_COMPARE_SWAP },
	[IB_UVERBS_WR_ATOMIC_FETCH_AND_ADD] = { true, ZW_OP_FETCH_ADD },
	[IB_UVERBS_WR_LOCAL_INV] = { true, ZW_OP_INVALIDATE },
	[IB_UVERBS_WR_BIND_MW] = { true, ZW_OP_BIND },
	[IB_UVERBS_WR_SEND_WITH_INV] = { true, ZW_OP_SEND, ZW_WORK_INVALIDATE },
	[IB_UVERBS_WR_RDMA_READ_WITH_INV] = { true, ZW_OP_READ, ZW_WORK_INVALIDATE, true },
};

static bool translate_opcode(struct zw_request *req, u8 opcode, bool kernel)
{
	const struct operation *operation;

	req->op = ZW_OP_SEND;
	if (opcode >= ARRAY_SIZE(operations))
		return false;
	operation = &operations[array_index_nospec(opcode, ARRAY_SIZE(operations))];
	req->op = operation->op;
	req->flags |= operation->flags;
	return operation->known && (kernel || !operation->kernel_only);
}

static bool translate_operands(struct zw_request *req,
			       const struct zw_send_entry *entry, bool datagram)
{
	const struct zw_address *address = &entry->datagram.address;

	req->remote_key = entry->rkey;
	req->immediate = be32_to_cpu(entry->immediate);
	req->remote_addr = entry->remote.addr;
	if (datagram) {
		req->destination = (struct zw_destination) {
			.qp_number = entry->datagram.qp_num & 0xffffff,
			.source_index = address->source_index,
			.traffic_class = address->traffic_class,
			.hop_limit = address->hop_limit,
		};
		memcpy(&req->destination.gid, address->gid, sizeof(address->gid));
		return !address->reserved;
	}
	if (req->op == ZW_OP_BIND) {
		req->binding = (struct zw_binding) {
			.length = entry->bind.length,
			.lkey = entry->bind.lkey,
			.access = entry->bind.access,
			.key = entry->bind.key,
		};
		return !entry->bind.reserved;
	}
	req->atomic.compare_add = entry->remote.compare_add;
	req->atomic.swap = entry->remote.swap;
	return req->op == ZW_OP_COMPARE_SWAP || req->op == ZW_OP_FETCH_ADD ||
	       !(entry->remote.compare_add | entry->remote.swap);
}

static bool is_well_formed(const struct zw_send_entry *entry,
			   const struct ib_qp_cap *cap)
{
	if ((entry->flags & ~(SEND_FLAGS | ZW_SEND_INLINE)) || entry->reserved)
		return false;
	if (entry->flags & ZW_SEND_INLINE)
		return !entry->num_sge &&
		       entry->inline_length <= cap->max_inline_data;
	return !entry->inline_length && entry->num_sge <= cap->max_send_sge;
}

int zwk_wq_create(struct zwk_qp *qp, struct ib_udata *udata)
{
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
	cap->max_send_wr = qp->wq.send.entries;
	cap->max_inline_data = min_t(u32, stride - sizeof(struct zw_send_entry),
				     ZW_MAX_INLINE);

	if (!qp->wq.srq)
		err = zwk_rq_create(&qp->wq.recv, udata, &cap->max_recv_wr,
				    cap->max_recv_sge, &resp.recv);
	if (err)
		return err;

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
	zwk_ring_destroy(&qp->wq.recv.ring);
	zwk_ring_destroy(&qp->wq.send);
}

bool zw_host_send_fetch(struct zw_qp *core, u32 index, struct zw_request *req)
{
	struct zwk_qp *qp = zwk_qp_of(core);
	const struct zw_send_entry *shared = zwk_ring_entry(&qp->wq.send, index);
	struct zw_send_entry entry;

	if (!zwk_ring_posted(&qp->wq.send, index))
		return false;
	entry = *shared;
	/* Keeps the compiler from reading the shared entry again. */
	barrier_data(&entry);

	req->id = entry.wr_id;
	req->flags = (entry.flags & SEND_FLAGS) |
		     (qp->wq.signal_all ? ZW_WORK_SIGNALED : 0);
	req->inline_data = NULL;
	req->num_sge = 0;
	req->status = ZW_SUCCESS;
	if (!translate_opcode(req, entry.opcode, zwk_qp_is_ulp(qp)) ||
	    !translate_operands(req, &entry, core->setup.transport == ZW_UD) ||
	    !is_well_formed(&entry, &qp->wq.cap)) {
		req->status = ZW_LOCAL_OPERATION_ERROR;
	} else if (entry.flags & ZW_SEND_INLINE) {
		req->inline_data = (const u8 *)(shared + 1);
		req->length = entry.inline_length;
	} else {
		req->num_sge = entry.num_sge;
		zwk_copy_sges(req->sges, (const void *)(shared + 1),
			      entry.num_sge);
	}
	trace_zwarp_request(qp, req);
	return true;
}

void zw_host_send_retire(struct zw_qp *core, u32 index)
{
	zwk_ring_consumed(&zwk_qp_of(core)->wq.send, index);
}

u32 zw_host_recv_count(struct zw_qp *core)
{
	struct zwk_qp *qp = zwk_qp_of(core);

	return qp->wq.srq ? zwk_srq_count(qp->wq.srq, qp) : zwk_rq_count(&qp->wq.recv);
}

bool zw_host_recv_take(struct zw_qp *core, struct zw_receive *recv)
{
	struct zwk_qp *qp = zwk_qp_of(core);

	return qp->wq.srq ? zwk_srq_take(qp->wq.srq, qp, recv) :
			 zwk_rq_take(&qp->wq.recv, recv);
}

static void describe_receive(struct zw_completion_entry *entry,
			     const struct zw_completion *done)
{
	if (done->flags & ZW_WORK_INVALIDATE) {
		entry->flags = ZW_COMPLETION_INVALIDATED;
		entry->invalidated_rkey = done->invalidated_key;
	} else if (done->flags & ZW_WORK_IMMEDIATE) {
		entry->flags = ZW_COMPLETION_IMMEDIATE;
		entry->immediate = cpu_to_be32(done->immediate);
	}
	if (done->flags & ZW_WORK_DATAGRAM) {
		entry->flags |= ZW_COMPLETION_GRH;
		entry->source_qp = done->source_qp;
	}
}

/* A reset frees all of a send ring, but other QPs go on using an SRQ. */
static noinline void drop_completion(struct zwk_qp *qp, const struct zw_completion *done)
{
	if (done->op < ZW_OP_RECEIVE)
		return;
	if (qp->wq.srq)
		zwk_srq_drop(qp->wq.srq);
	else
		zwk_rq_drop(&qp->wq.recv);
}

void zw_host_complete(struct zw_qp *core, const struct zw_completion *done)
{
	struct zwk_qp *qp = zwk_qp_of(core);
	struct ib_cq *cq = qp->ib->send_cq;
	struct zw_completion_entry entry = {
		.wr_id = done->id,
		.status = done->status,
		.opcode = done->op,
		.length = done->length,
		.qp_num = qp->ib->qp_num,
		.vendor_error = done->error,
	};

	if (zwk_qp_is_ulp(qp))
		entry.kernel_qp = (uintptr_t)qp->ib;
	else if (done->op < ZW_OP_RECEIVE)
		entry.send_head = core->sq.retired;
	if (qp->wq.owes_failure && done->status == ZW_FLUSHED) {
		qp->wq.owes_failure = false;
		entry.status = IB_WC_FATAL_ERR;
	}
	if (done->op >= ZW_OP_RECEIVE) {
		cq = qp->ib->recv_cq;
		describe_receive(&entry, done);
	}
	if (qp->wq.discarding)
		return drop_completion(qp, done);
	if (unlikely(done->status) && done->status != ZW_FLUSHED)
		zwk_history_error(qp, done->op >= ZW_OP_RECEIVE ? ZWK_RECEIVE_FAILED :
							       ZWK_REQUEST_FAILED, done->status);
	trace_zwarp_completion(qp, &entry);
	if (!zwk_cq_add(zwk_cq(cq), &entry,
			done->status || (done->flags & ZW_WORK_SOLICITED))) {
		zwk_history_error(qp, ZWK_OVERRUN, 0);
		qp->wq.overrun = true;
		drop_completion(qp, done);
	} else if (!done->status) {
		u32 *end = done->op >= ZW_OP_RECEIVE ? &qp->wq.recv_cq_end : &qp->wq.send_cq_end;

		*end = READ_ONCE(zwk_cq(cq)->tail);
	}
}

/* A ULP posts to the end, in order to drain. */
static bool is_cut_off(const struct zwk_qp *qp)
{
	return READ_ONCE(qp->device->gone) && !zwk_qp_is_ulp(qp);
}

static bool publish_send(struct zwk_qp *qp, bool congested)
{
	u32 flags = 0;

	if (qp->state < IB_QPS_RTS || is_cut_off(qp))
		flags = ZW_RING_CLOSED;
	else if (zw_qp_wants_request(&qp->core) && !congested)
		flags = ZW_RING_DOORBELL;
	return zwk_ring_set_flags(&qp->wq.send, flags) &&
	       zwk_ring_posted(&qp->wq.send, qp->core.sq.fetched);
}

static bool publish_recv(struct zwk_qp *qp)
{
	u32 flags = 0;

	if (qp->wq.srq) {
		zwk_srq_update(qp->wq.srq, qp);
		return false;
	}
	if (qp->state == IB_QPS_RESET || is_cut_off(qp))
		flags = ZW_RING_CLOSED;
	else if (zw_qp_wants_receive(&qp->core))
		flags = ZW_RING_DOORBELL;
	return zwk_ring_set_flags(&qp->wq.recv.ring, flags) &&
	       zwk_rq_count(&qp->wq.recv);
}

bool zwk_wq_publish(struct zwk_qp *qp, bool congested)
{
	bool missed = publish_send(qp, congested);

	return publish_recv(qp) || missed;
}


