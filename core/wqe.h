/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The consumer's end of the rings of uapi/zwarp_abi.h. Their producer may write anything
 * to them at any time. So this end keeps its own indices and geometry, and reads each
 * part of an entry once.
 */
#ifndef ZW_CORE_WQE_H
#define ZW_CORE_WQE_H

#include "qp.h"

/* The host sets the first two groups, and the rest starts as zeros. */
struct zw_ring {
	struct zw_ring_header *header;
	u32 entries;
	u32 stride;

	u32 max_sge;
	u32 max_inline;
	bool signal_all;
	bool ulp;		/* the kernel posts to it, and has one more opcode */

	u32 flags;		/* ZW_RING_*, as last set */
	u32 head, dropped;	/* of a ring of receives */
};

static inline void *zw_ring_entry(const struct zw_ring *ring, u32 index)
{
	return (u8 *)(ring->header + 1) + (size_t)(index & (ring->entries - 1)) * ring->stride;
}

/* Entries posted from @index on. A tail that cannot be right counts as none. */
static inline u32 zw_ring_posted(const struct zw_ring *ring, u32 index)
{
	u32 count = zw_load_acquire(ring->header->tail) - index;

	return count <= ring->entries ? count : 0;
}

/* Gives back the slots before @index, which have been read. */
static inline void zw_ring_consumed(struct zw_ring *ring, u32 index)
{
	zw_store_release(ring->header->head, index);
}

/* Returns true if this asks for doorbells anew: look at the ring again. */
static inline bool zw_ring_set_flags(struct zw_ring *ring, u32 flags)
{
	bool asking = flags & ~ring->flags & ZW_RING_DOORBELL;

	if (flags == ring->flags)
		return false;
	ring->flags = flags;
	/* Pairs with the barrier between posting and reading the flags. */
	zw_store_mb(ring->header->flags, flags);
	return asking;
}

/* How many requests are posted that the core has not seen. */
static inline u32 zw_send_ring_count(const struct zw_ring *ring, const struct zw_qp *qp)
{
	return zw_ring_posted(ring, qp->sq.fetched);
}

/* For a QP with no stream: requests that were dropped or local may have filled its queue. */
static inline bool zw_send_ring_has_more(const struct zw_ring *ring, const struct zw_qp *qp)
{
	return qp->attr.qp_state == ZW_QPS_RTS && zw_qp_wants_request(qp) &&
	       zw_send_ring_count(ring, qp);
}

/* Does as zw_host_send_fetch() must. */
bool zw_send_ring_fetch(const struct zw_ring *ring, const struct zw_qp *qp, u32 index,
			struct zw_request *req);

/* Whether a request that the core has not seen has memory with this key. */
bool zw_send_ring_names(const struct zw_ring *ring, const struct zw_qp *qp, u32 key);

static inline u32 zw_recv_ring_count(const struct zw_ring *ring)
{
	return zw_ring_posted(ring, zw_read_once(ring->head));
}

bool zw_recv_ring_take(struct zw_ring *ring, struct zw_receive *recv);

/* Frees the slot of a receive that was taken, and whose completion nobody will poll. */
static inline void zw_recv_ring_drop(struct zw_ring *ring)
{
	zw_store_release(ring->header->dropped, ++ring->dropped);
}

/*
 * Tells the program whether it may post, and when to ring. @recv is NULL with an SRQ. With
 * @congested, the host will look at the send ring again unasked; with @gone, the device
 * takes no more work. Returns true if something was posted that nobody will ring for.
 */
bool zw_rings_publish(const struct zw_qp *qp, struct zw_ring *send, struct zw_ring *recv,
		      bool congested, bool gone);

static inline bool zw_completion_is_recv(const struct zw_completion *done)
{
	return done->op >= ZW_OP_RECEIVE;
}

/* Whether it wakes a CQ that is armed for solicited completions only. */
static inline bool zw_completion_is_solicited(const struct zw_completion *done)
{
	return done->status || (done->flags & ZW_WORK_SOLICITED);
}

void zw_completion_encode(const struct zw_qp *qp, const struct zw_completion *done,
			  u32 qp_num, struct zw_completion_entry *entry);

/*
 * Whether a CQ may still hold the entry that once made its tail @end. Dropping another QP's
 * entries moves it on, though not past moved_end.
 */
static inline bool zw_cq_ring_holds(const struct zw_ring *ring, u32 end)
{
	u32 head = zw_load_acquire(ring->header->head);

	return end - head - 1 < ring->entries ||
	       zw_read_once(ring->header->moved_end) - head - 1 < ring->entries;
}

/* It has been added to its CQ, whose tail it made @tail; see zw_qp_disconnect_due(). */
static inline void zw_completion_added(struct zw_qp *qp, const struct zw_completion *done,
				       u32 tail)
{
	if (!done->status)
		qp->owed.cq_end[zw_completion_is_recv(done)] = tail;
}

#endif
