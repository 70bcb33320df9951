// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "internal.h"
#include "wqe.h"

#define SEND_FLAGS (ZW_SEND_FENCE | ZW_SEND_SIGNALED | ZW_SEND_SOLICITED)

_Static_assert(ZW_SEND_FENCE == ZW_WORK_FENCE && ZW_SEND_SIGNALED == ZW_WORK_SIGNALED &&
	       ZW_SEND_SOLICITED == ZW_WORK_SOLICITED, "a request keeps its entry's flags");

/* By enum ib_uverbs_wr_opcode. */
#define WR_OPCODES	16

static const struct wr_opcode {
	bool known;
	u8 op, flags;
	bool ulp_only;
} wr_opcodes[WR_OPCODES] = {
	{ true, ZW_OP_WRITE },
	{ true, ZW_OP_WRITE, ZW_WORK_IMMEDIATE },
	{ true, ZW_OP_SEND },
	{ true, ZW_OP_SEND, ZW_WORK_IMMEDIATE },
	{ true, ZW_OP_READ },
	{ true, ZW_OP_COMPARE_SWAP },
	{ true, ZW_OP_FETCH_ADD },
	{ true, ZW_OP_INVALIDATE },
	{ true, ZW_OP_BIND },
	{ true, ZW_OP_SEND, ZW_WORK_INVALIDATE },
	{ false },	/* TSO */
	{ true, ZW_OP_READ, ZW_WORK_INVALIDATE, true },
	[15] = { true, ZW_OP_WRITE, ZW_WORK_ATOMIC },
};

static bool decode_opcode(struct zw_request *req, u8 opcode, bool ulp)
{
	const struct wr_opcode *meaning;

	req->op = ZW_OP_SEND;
	if (opcode >= WR_OPCODES)
		return false;
	meaning = &wr_opcodes[zw_index_nospec(opcode, WR_OPCODES)];
	req->op = meaning->op;
	req->flags |= meaning->flags;
	return meaning->known && (ulp || !meaning->ulp_only);
}

static bool decode_operands(struct zw_request *req, const struct zw_send_entry *entry,
			    bool datagram)
{
	const struct zw_address *address = &entry->datagram.address;

	req->remote_key = entry->rkey;
	req->immediate = zw_get32((const u8 *)&entry->immediate);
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
	return zw_op_is_atomic(req->op) || !(entry->remote.compare_add | entry->remote.swap);
}

static bool is_well_formed(const struct zw_send_entry *entry, const struct zw_ring *ring,
			   bool xrc)
{
	if ((entry->flags & ~(SEND_FLAGS | ZW_SEND_INLINE)) || (entry->srq_num && !xrc))
		return false;
	return entry->count <= (entry->flags & ZW_SEND_INLINE ? ring->max_inline : ring->max_sge);
}

static void copy_shared_sges(struct zw_bound_sge *to, const struct zw_sge *from, u32 count)
{
	for (; count--; to++, from++)
		*to = (struct zw_bound_sge) {
			.addr = zw_read_once(from->addr),
			.length = zw_read_once(from->length),
			.key = zw_read_once(from->lkey),
		};
}

bool zw_send_ring_fetch(const struct zw_ring *ring, const struct zw_qp *qp, u32 index,
			struct zw_request *req)
{
	const struct zw_send_entry *shared = zw_ring_entry(ring, index);
	struct zw_send_entry entry;

	if (!zw_ring_posted(ring, index))
		return false;
	entry = *shared;
	zw_keep_copy(entry);

	req->id = entry.wr_id;
	req->flags = (entry.flags & SEND_FLAGS) | (ring->signal_all ? ZW_WORK_SIGNALED : 0);
	req->srq_num = entry.srq_num;
	req->inline_data = NULL;
	req->num_sge = 0;
	req->status = ZW_SUCCESS;
	if (!decode_opcode(req, entry.opcode, ring->ulp) ||
	    !decode_operands(req, &entry, qp->setup.transport == ZW_UD) ||
	    !is_well_formed(&entry, ring, qp->setup.xrc)) {
		req->status = ZW_LOCAL_OPERATION_ERROR;
	} else if (entry.flags & ZW_SEND_INLINE) {
		req->inline_data = (const u8 *)(shared + 1);
		req->length = entry.count;
	} else {
		req->num_sge = entry.count;
		copy_shared_sges(req->sges, (const void *)(shared + 1), entry.count);
	}
	return true;
}

bool zw_send_ring_names(const struct zw_ring *ring, const struct zw_qp *qp, u32 key)
{
	struct zw_bound_sge sges[ZW_MAX_SGE];
	struct zw_request req = { .sges = sges };
	u32 index, i;

	for (index = qp->sq.fetched; zw_send_ring_fetch(ring, qp, index, &req); index++)
		for (i = 0; i < req.num_sge; i++)
			if (sges[i].key == key)
				return true;
	return false;
}

bool zw_recv_ring_take(struct zw_ring *ring, struct zw_receive *recv)
{
	const struct zw_recv_entry *shared = zw_ring_entry(ring, ring->head);
	u32 count;

	if (!zw_recv_ring_count(ring))
		return false;
	count = zw_read_once(shared->num_sge);
	recv->id = zw_read_once(shared->wr_id);
	recv->status = ZW_SUCCESS;
	if (count > ring->max_sge || zw_read_once(shared->reserved)) {
		recv->status = ZW_LOCAL_OPERATION_ERROR;
		count = 0;
	}
	recv->num_sge = count;
	copy_shared_sges(recv->sges, (const void *)(shared + 1), count);
	zw_write_once(ring->head, ring->head + 1);
	zw_ring_consumed(ring, ring->head);
	return true;
}

static u32 ring_flags(bool gone, bool closed, bool wanted)
{
	/* A post that had already found the ring open is still owed its flush. */
	if (gone)
		return ZW_RING_CLOSED | ZW_RING_DOORBELL;
	if (closed)
		return ZW_RING_CLOSED;
	return wanted ? ZW_RING_DOORBELL : 0;
}

bool zw_rings_publish(const struct zw_qp *qp, struct zw_ring *send, struct zw_ring *recv,
		      bool congested, bool gone)
{
	u32 state = qp->attr.qp_state;
	u32 for_sends = ring_flags(gone, state < ZW_QPS_RTS,
				   zw_qp_wants_request(qp) && !congested);
	u32 for_receives = ring_flags(gone, state == ZW_QPS_RESET, zw_qp_wants_receive(qp));
	bool missed = zw_ring_set_flags(send, for_sends) && zw_send_ring_count(send, qp);

	return (recv && zw_ring_set_flags(recv, for_receives) && zw_recv_ring_count(recv)) ||
	       missed;
}

void zw_completion_encode(const struct zw_qp *qp, const struct zw_completion *done,
			  u32 qp_num, struct zw_completion_entry *entry)
{
	*entry = (struct zw_completion_entry) {
		.wr_id = done->id,
		.status = done->status,
		.opcode = done->op,
		.length = done->length,
		.qp_num = qp_num,
		.vendor_error = done->error,
	};
	if (!zw_completion_is_recv(done)) {
		entry->send_head = qp->sq.retired;
	} else if (done->flags & ZW_WORK_INVALIDATE) {
		entry->flags = ZW_COMPLETION_INVALIDATED;
		entry->invalidated_rkey = done->invalidated_key;
	} else if (done->flags & ZW_WORK_IMMEDIATE) {
		entry->flags = ZW_COMPLETION_IMMEDIATE;
		zw_put32((u8 *)&entry->immediate, done->immediate);
	}
	if (qp->setup.xrc == ZW_XRC_TARGET)
		entry->srq_num = qp->rq.srq_num;
	if (done->flags & ZW_WORK_DATAGRAM) {
		entry->flags |= ZW_COMPLETION_GRH;
		entry->source_qp = done->source_qp;
		if (done->flags & ZW_WORK_IPV4)
			entry->source_qp |= ZW_SL_IPV4 << ZW_SL_SHIFT;
	}
}
