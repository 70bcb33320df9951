// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Posting for ULPs, which may hold spinlocks or have interrupts off. They
 * fill the same rings as the provider does.
 *
 * A post may not call a ULP's handlers, so it never runs the QP itself. A small request
 * leaves from a tasklet, as the post returns. Anything else wakes the worker.
 */
#include "kmod/qp.h"
#include "kmod/queue/ah.h"
#include "kmod/queue/srq.h"
#include "kmod/queue/ulp_post.h"
#include "kmod/sched/wake.h"

static_assert(IB_SEND_FENCE == ZW_SEND_FENCE);
static_assert(IB_SEND_SIGNALED == ZW_SEND_SIGNALED);
static_assert(IB_SEND_SOLICITED == ZW_SEND_SOLICITED);

static int find_room(const struct zwk_ring *ring, void **entry)
{
	const struct zw_ring_header *header = ring->core.header;

	if (READ_ONCE(header->flags) & ZW_RING_CLOSED)
		return -EINVAL;
	/* Pairs with zw_ring_consumed(). */
	if (header->tail - smp_load_acquire(&header->head) == ring->core.entries)
		return -ENOMEM;
	*entry = zw_ring_entry(&ring->core, header->tail);
	return 0;
}

static void publish(struct zwk_ring *ring)
{
	/* Pairs with zw_ring_posted(). */
	smp_store_release(&ring->core.header->tail, ring->core.header->tail + 1);
}

static bool wants_doorbell(const struct zwk_ring *ring)
{
	/* Pairs with zw_ring_set_flags(). */
	smp_mb();
	return READ_ONCE(ring->core.header->flags) & ZW_RING_DOORBELL;
}

static void copy_sges(struct zw_sge *to, const struct ib_sge *from, int count)
{
	for (; count--; from++)
		*to++ = (struct zw_sge) { from->addr, from->length, from->lkey };
}

/* To the core, fast registration is one more way to bind a key to memory. */
static void describe_registration(struct zw_send_entry *entry,
				  const struct ib_reg_wr *wr)
{
	entry->opcode = IB_UVERBS_WR_BIND_MW;
	entry->rkey = wr->key;
	entry->bind.addr = wr->mr->iova;
	entry->bind.length = wr->mr->length;
	entry->bind.access = wr->access;
}

static int describe_operands(struct zw_send_entry *entry, const struct ib_send_wr *wr)
{
	switch (wr->opcode) {
	case IB_WR_SEND:
		return 0;
	case IB_WR_SEND_WITH_IMM:
		entry->immediate = wr->ex.imm_data;
		return 0;
	case IB_WR_SEND_WITH_INV:
	case IB_WR_LOCAL_INV:
		entry->rkey = wr->ex.invalidate_rkey;
		return 0;
	case IB_WR_RDMA_WRITE_WITH_IMM:
		entry->immediate = wr->ex.imm_data;
		fallthrough;
	case IB_WR_RDMA_WRITE:
	case IB_WR_RDMA_READ:
	case IB_WR_RDMA_READ_WITH_INV:
		entry->rkey = rdma_wr(wr)->rkey;
		entry->remote.addr = rdma_wr(wr)->remote_addr;
		return 0;
	case IB_WR_ATOMIC_CMP_AND_SWP:
	case IB_WR_ATOMIC_FETCH_AND_ADD:
		entry->rkey = atomic_wr(wr)->rkey;
		entry->remote.addr = atomic_wr(wr)->remote_addr;
		entry->remote.compare_add = atomic_wr(wr)->compare_add;
		entry->remote.swap = atomic_wr(wr)->swap;
		return 0;
	case IB_WR_REG_MR:
		describe_registration(entry, reg_wr(wr));
		return 0;
	default:
		return -EINVAL;
	}
}

static int describe_destination(struct zw_send_entry *entry, const struct ib_ud_wr *wr)
{
	struct zw_address *address = &entry->datagram.address;
	const struct ib_global_route *route;

	if ((wr->wr.opcode != IB_WR_SEND && wr->wr.opcode != IB_WR_SEND_WITH_IMM) || !wr->ah)
		return -EINVAL;
	route = rdma_ah_read_grh(&zwk_ah(wr->ah)->attr);
	memcpy(address->gid, &route->dgid, sizeof(address->gid));
	address->source_index = route->sgid_index;
	address->traffic_class = route->traffic_class;
	address->hop_limit = route->hop_limit;
	entry->datagram.qp_num = wr->remote_qpn;
	entry->rkey = wr->remote_qkey;
	return 0;
}

static int copy_inline(struct zw_send_entry *entry, const struct ib_send_wr *wr,
		       u32 room)
{
	u8 *data = (u8 *)(entry + 1);

	for (int i = 0; i < wr->num_sge; i++) {
		const struct ib_sge *sge = &wr->sg_list[i];

		if (sge->length > room - entry->count)
			return -EINVAL;
		memcpy(data + entry->count, (void *)(uintptr_t)sge->addr,
		       sge->length);
		entry->count += sge->length;
	}
	entry->flags |= ZW_SEND_INLINE;
	return 0;
}

static int put_request(struct zwk_qp *qp, const struct ib_send_wr *wr)
{
	struct zw_send_entry *entry;
	int err = find_room(&qp->wq.send, (void **)&entry);

	if (err)
		return err;
	memset(entry, 0, sizeof(*entry));
	entry->wr_id = wr->wr_id;
	entry->opcode = wr->opcode;
	entry->flags = wr->send_flags & (IB_SEND_FENCE | IB_SEND_SIGNALED |
					 IB_SEND_SOLICITED);
	if (qp->ud)
		err = describe_destination(entry, ud_wr(wr));
	err = err ?: describe_operands(entry, wr);
	/* ULPs leave the rest unset in these. */
	if (err || wr->opcode == IB_WR_REG_MR || wr->opcode == IB_WR_LOCAL_INV)
		return err;
	if (wr->send_flags & IB_SEND_INLINE)
		return copy_inline(entry, wr, qp->wq.cap.max_inline_data);
	if ((u32)wr->num_sge > qp->wq.cap.max_send_sge)
		return -EINVAL;
	entry->count = wr->num_sge;
	copy_sges((struct zw_sge *)(entry + 1), wr->sg_list, wr->num_sge);
	return 0;
}

static bool is_small(const struct ib_send_wr *wr)
{
	u64 bytes = 0;

	for (; wr; wr = wr->next) {
		/* These have no payload, and perhaps no valid list. */
		if (wr->opcode == IB_WR_REG_MR || wr->opcode == IB_WR_LOCAL_INV ||
		    wr->opcode == IB_WR_RDMA_READ || wr->opcode == IB_WR_RDMA_READ_WITH_INV)
			continue;
		for (int i = 0; i < min(wr->num_sge, ZW_MAX_SGE); i++)
			bytes += wr->sg_list[i].length;
	}
	return bytes <= ZWK_SOFTIRQ_OUTPUT;
}

int zwk_post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr,
		  const struct ib_send_wr **bad)
{
	struct zwk_qp *qp = zwk_qp(ibqp);
	unsigned long flags;
	int err = 0;
	/* With interrupts off, a tasklet would have to wait for ksoftirqd. */
	bool at_once = !irqs_disabled() && !in_hardirq() && !qp->ud && is_small(wr);

	if (at_once)
		local_bh_disable();
	/* Its completion may let the ULP destroy the QP; see zwk_destroy_qp(). */
	spin_lock_irqsave(&qp->wq.send.lock, flags);
	while (wr) {
		/* Once published, it may complete and be freed. */
		const struct ib_send_wr *next = wr->next;

		err = put_request(qp, wr);
		if (err) {
			*bad = wr;
			break;
		}
		publish(&qp->wq.send);
		wr = next;
	}
	if (wants_doorbell(&qp->wq.send)) {
		if (at_once)
			zwk_wake_in_softirq(qp);
		else
			zwk_wake(qp);
	}
	spin_unlock_irqrestore(&qp->wq.send.lock, flags);
	if (at_once)
		local_bh_enable();
	return err;
}

static int put_receives(struct zwk_ring *queue, const struct ib_recv_wr *wr,
			const struct ib_recv_wr **bad)
{
	while (wr) {
		const struct ib_recv_wr *next = wr->next;
		struct zw_recv_entry *entry;
		int err = (u32)wr->num_sge > queue->core.max_sge ? -EINVAL :
			  find_room(queue, (void **)&entry);

		if (err) {
			*bad = wr;
			return err;
		}
		*entry = (struct zw_recv_entry) { wr->wr_id, wr->num_sge };
		copy_sges((struct zw_sge *)(entry + 1), wr->sg_list, wr->num_sge);
		publish(queue);
		wr = next;
	}
	return 0;
}

int zwk_post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr,
		  const struct ib_recv_wr **bad)
{
	struct zwk_qp *qp = zwk_qp(ibqp);
	unsigned long flags;
	int err;

	if (qp->wq.srq) {
		*bad = wr;
		return -EINVAL;
	}
	spin_lock_irqsave(&qp->wq.recv.lock, flags);
	err = put_receives(&qp->wq.recv, wr, bad);
	if (wants_doorbell(&qp->wq.recv))
		zwk_wake(qp);
	spin_unlock_irqrestore(&qp->wq.recv.lock, flags);
	return err;
}

int zwk_post_srq_recv(struct ib_srq *ibsrq, const struct ib_recv_wr *wr,
		      const struct ib_recv_wr **bad)
{
	struct zwk_srq *srq = zwk_srq(ibsrq);
	struct zwk_ring *ring = &srq->rq;
	unsigned long flags;
	int err;

	spin_lock_irqsave(&ring->lock, flags);
	err = put_receives(&srq->rq, wr, bad);
	if (wants_doorbell(ring))
		zwk_srq_wake_waiters(srq);
	spin_unlock_irqrestore(&ring->lock, flags);
	return err;
}
