/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A queue pair and its stream: the core's interface to a host.
 *
 * The host offers arriving bytes to zw_rx_run(), collects frames to send with
 * zw_tx_fill(), and calls zw_sq_retire() after either. Whatever ends the stream
 * leaves the state at ZW_CLOSING. The host then sends the last frames that
 * zw_tx_fill() gives, makes sure that no zero-copy page can still be delivered, and
 * only then calls zw_qp_restart() or zw_qp_flush().
 */
#ifndef ZW_CORE_QP_H
#define ZW_CORE_QP_H

#include "host.h"
#include "mpa_startup.h"
#include "qp_layout.h"

/* Below this, a copy costs less than waiting to get the pages back. */
#define ZW_ZC_MIN	32768

/* Times are in nanoseconds of the host's monotonic clock, unless it says otherwise. */
#define ZW_MSEC		1000000ULL
#define ZW_NEVER	(~0ULL)

enum zw_state {
	ZW_IDLE,
	ZW_RUNNING,
	ZW_CLOSING,
	ZW_CLOSED,
};

enum zw_transport {
	/* The QP lives and dies with its stream. */
	ZW_IWARP,
	/* These are InfiniBand's RC, UC and UD. */
	ZW_RC,
	ZW_UC,
	ZW_UD,
};

/* An XRC QP is an RC QP that only requests, or only responds; see xrc.c. */
enum zw_xrc {
	ZW_NOT_XRC,
	ZW_XRC_INITIATOR,
	ZW_XRC_TARGET,
};

/* Numbered as verbs numbers them. */
enum zw_qp_state {
	ZW_QPS_RESET,
	ZW_QPS_INIT,
	ZW_QPS_RTR,
	ZW_QPS_RTS,
	ZW_QPS_SQD,
	ZW_QPS_ERR = 6,
};

/* These have the names that they have in verbs; see zw_copy_qp_attr(). */
struct zw_qp_attr {
	u32 qp_state;
	u32 en_sqd_async_notify, sq_draining;
	u32 qp_access_flags;
	u32 pkey_index, port_num, qkey;
	u32 path_mtu, dest_qp_num;
	u32 timeout, retry_cnt, rnr_retry, min_rnr_timer;
	u32 rq_psn, sq_psn;
	u32 max_rd_atomic, max_dest_rd_atomic;
	u32 rate_limit;
};

/* Set by the host and by qp_state.h. It outlasts streams, and zw_qp_reset() leaves it alone. */
struct zw_setup {
	enum zw_transport transport;
	enum zw_xrc xrc;
	const void *srq_pd;	/* the SRQ's, if receives are shared */
	u32 denied;		/* ZW_REMOTE_* that the QP does not grant */
	u8 rnr_timer;		/* coded as in verbs */
	/*
	 * Its buffers hold others' data before and after use. So a message must fill
	 * its buffer without gaps, and every Read Response is a copy.
	 */
	bool in_order_only;
	bool paused;		/* start no further request */
	bool roce;		/* its port looks like RoCE v2 */
	bool from_cm;		/* it is RC, and rdma_cm is to hear when its stream ends */
	/* TCP copies zero-copy payload as the batch leaves, so no page stays in flight. */
	bool tcp_copies;
};

/* A host may read the first group. */
struct zw_qp {
	const void *pd;		/* an XRC target's is that of the SRQ in use, or NULL */
	struct zw_setup setup;
	enum zw_transport type;	/* what verbs made it: RC, UC or UD */
	enum zw_state state;	/* of its stream */
	struct zw_negotiated negotiated;
	u32 error;		/* the Terminate that ended the stream, if any */
	bool peer_terminated;	/* whether it came from the peer */
	bool lost;		/* the stream was ended by the peer alone */
	struct zw_qp_attr attr;	/* as the program set them; see qp_state.h */

	struct zw_sq sq;
	struct zw_rq rq;
	struct zw_tx tx;
	struct zw_rx rx;
	struct zw_extension ext;
	struct zw_owed owed;
	struct zw_wait wait;
	struct zw_fault faults[2];	/* for reading and for writing */
	struct zw_responder responder;
};

/* @requests has @depth entries, and @sges @max_sge for each of them. */
void zw_qp_init(struct zw_qp *qp, const void *pd,
		struct zw_request *requests, u32 depth, struct zw_bound_sge *sges,
		u32 max_sge);
void zw_qp_start(struct zw_qp *qp, const struct zw_negotiated *negotiated);

/* Ends the stream without a Terminate, or with one. The first end counts. */
void zw_qp_close(struct zw_qp *qp);
void zw_qp_fail(struct zw_qp *qp, u32 error);
/* The peer has closed or vanished. */
void zw_qp_lose(struct zw_qp *qp);

static inline bool zw_qp_may_restart(const struct zw_qp *qp)
{
	return qp->lost && qp->state == ZW_CLOSING && qp->setup.transport != ZW_IWARP;
}

/*
 * An InfiniBand QP notices that its peer has gone only when a request times out.
 * Returns true if this one is back in ZW_IDLE, with its receives. Requests that
 * were under way are then stranded: they may have been served, so none leaves again.
 */
bool zw_qp_restart(struct zw_qp *qp);

/* A stream for rdma_cm may have a plain peer, and is watched while it is idle. */
static inline enum zw_transport zw_stream_transport(const struct zw_qp *qp)
{
	return qp->setup.from_cm ? ZW_IWARP : qp->setup.transport;
}

/* Whether the peer is known to be zwarp. A responder learns that from the first frame. */
static inline bool zw_qp_is_extended(const struct zw_qp *qp)
{
	return qp->ext.on;
}

/* Whether a request has passed either way on this stream. */
static inline bool zw_qp_was_used(const struct zw_qp *qp)
{
	return qp->rx.heard || qp->tx.last_source != ZW_FROM_NONE;
}

/* Completes all that is posted, also when called again later. */
void zw_qp_flush(struct zw_qp *qp);
/* Back to ZW_IDLE after a flush. Request numbers carry on. */
void zw_qp_reset(struct zw_qp *qp);

/*
 * Lets go of @mr, or returns true and ends the stream if that cannot be done.
 * The region is then put by zw_qp_flush().
 */
bool zw_qp_revoke(struct zw_qp *qp, const struct zw_mr *mr);

/*
 * For an XRC target whose SRQ in use is being destroyed. Nothing more is completed for that.
 * The host then runs the QP.
 */
void zw_qp_leave_srq(struct zw_qp *qp);

/* Whether TCP, or a peer's socket on this machine, may still read our pages. */
static inline bool zw_qp_zc_in_flight(const struct zw_qp *qp)
{
	return qp->tx.last_zc > qp->tx.confirmed;
}

/*
 * The frames before @position have arrived, and nothing reads them any more. A zwarp
 * peer says so itself. For a plain one the host must, as TCP has them acknowledged.
 */
void zw_qp_confirm(struct zw_qp *qp, u64 position);

/* Whether the host is to call that once TCP has had more acknowledged. */
static inline bool zw_qp_awaits_tcp(const struct zw_qp *qp)
{
	return !qp->ext.on && qp->tx.confirmed != qp->tx.position;
}

/*
 * Whether a reset could lose an ack, and so fail a request that has been placed. After
 * a reset the peer reads nothing behind a zero-copy frame.
 */
static inline bool zw_qp_ack_is_at_risk(struct zw_qp *qp)
{
	return qp->ext.ack_end > qp->tx.confirmed &&
	       (qp->ext.behind_zc ||
		qp->tx.position - qp->ext.ack_end < zw_host_tx_unacknowledged(qp));
}

/* Whether a newly posted request, or receive, would be acted on at once. */
static inline bool zw_qp_wants_request(const struct zw_qp *qp)
{
	return qp->sq.sent == qp->sq.fetched &&
	       (qp->state != ZW_RUNNING || qp->tx.opened);
}

static inline bool zw_qp_wants_receive(const struct zw_qp *qp)
{
	return qp->rq.rnr || qp->state == ZW_CLOSED;
}

/* Input */

/*
 * Takes what it can of the @len bytes that follow those taken before, and
 * returns how many. The host offers the rest again, with more behind it; that
 * is less than one frame unless zw_rx_stalled().
 */
u32 zw_rx_run(struct zw_qp *qp, u32 len);

/*
 * With negotiated.early: the host has @len bytes that lie behind a gap, @at bytes past
 * those taken. They will be offered to zw_rx_run() in their turn all the same.
 */
void zw_rx_early(struct zw_qp *qp, u32 at, u32 len);

/*
 * The peer has reset the connection, and may have reused its zero-copy pages. What
 * is still on offer is taken only up to the first zero-copy frame.
 */
void zw_rx_reset(struct zw_qp *qp);

static inline bool zw_rx_is_faulting(const struct zw_qp *qp)
{
	return qp->rx.faulting;
}

/* A frame waits for pages, or a plain peer's Send for a receive; see waits.h. */
static inline bool zw_rx_stalled(const struct zw_qp *qp)
{
	return qp->rx.faulting || (qp->rq.rnr && !qp->ext.on);
}

/* Ends a stall if what it waits for has come. The host then offers that frame again. */
static inline bool zw_rx_resume(struct zw_qp *qp)
{
	if (qp->rx.faulting) {
		qp->rx.faulting = zw_host_fault_status(qp, true) == ZW_FAULT_PENDING;
		return !qp->rx.faulting;
	}
	qp->rq.rnr = !zw_host_recv_count(qp);
	return !qp->rq.rnr;
}

/* Bytes of whole frames taken so far. */
static inline u64 zw_rx_position(const struct zw_qp *qp)
{
	return qp->rx.position;
}

/* The header of the latest frame, and how much of its payload is yet to be taken. */
static inline const struct zw_header *zw_rx_header(const struct zw_qp *qp)
{
	return &qp->rx.header;
}

static inline u32 zw_rx_left(const struct zw_qp *qp)
{
	return qp->rx.in_frame ? qp->rx.left : 0;
}

/*
 * How many of the next bytes need no check, so that the host may read them straight to
 * @sink. It offers them all the same.
 */
u32 zw_rx_unchecked(const struct zw_qp *qp, struct zw_cursor *sink);

/* Output */

/* Bytes of frames made so far, and those of them that are confirmed. */
static inline u64 zw_tx_position(const struct zw_qp *qp)
{
	return qp->tx.position;
}

static inline u64 zw_tx_confirmed(const struct zw_qp *qp)
{
	return qp->tx.confirmed;
}

/* Whether the stream's first frame has left or, at a responder, has come. */
static inline bool zw_tx_is_open(const struct zw_qp *qp)
{
	return qp->tx.opened;
}

/* Whether the frame being made survives a change of its source: it has no sum, or is repeated. */
static inline bool zw_tx_may_change(const struct zw_qp *qp)
{
	return !qp->negotiated.crc || qp->tx.message.zc;
}

/* Whether frames are cut to fit TCP segments, each batch starting one. */
static inline bool zw_tx_is_aligned(const struct zw_qp *qp)
{
	return !qp->ext.on || qp->negotiated.markers_out;
}

/* The size of the largest frame that would leave now. */
u32 zw_tx_frame_size(struct zw_qp *qp);

/* Fills an empty batch. Returns true if there was more than it had room for. */
bool zw_tx_fill(struct zw_qp *qp);

/* The send queue */

/* Completes the requests that are done, in order. */
void zw_sq_retire(struct zw_qp *qp);
/* The enum zw_status with which the oldest request has failed, or 0. */
u8 zw_sq_failure(const struct zw_qp *qp);

/*
 * Does local work, and returns the next request for the wire, if it may leave. With
 * no stream, the host passes it with zw_sq_skip() or fails it with zw_sq_give_up().
 */
struct zw_request *zw_sq_head(struct zw_qp *qp);
void zw_sq_skip(struct zw_qp *qp);
void zw_sq_give_up(struct zw_qp *qp, enum zw_status status);
/* The host could not send a batch, whose requests count as sent. Fails the oldest. */
void zw_sq_unsent(struct zw_qp *qp);

/* The number of the first request that the core has not seen. */
static inline u32 zw_sq_fetched(const struct zw_qp *qp)
{
	return qp->sq.fetched;
}

static inline bool zw_sq_is_drained(const struct zw_qp *qp)
{
	return qp->sq.retired == qp->sq.fetched;
}

/* Acks, between zwarp ends */

/*
 * Whether an ack is owed that only completes small requests. The host may then withhold
 * it, for a bounded time, so that it leaves only with another frame.
 */
static inline bool zw_ext_may_withhold(const struct zw_qp *qp)
{
	return qp->ext.ack_owed && !qp->ext.pages_owed && !qp->ext.ack_flags &&
	       qp->state == ZW_RUNNING && !zw_qp_zc_in_flight(qp);
}

static inline void zw_ext_withhold(struct zw_qp *qp, bool withhold)
{
	qp->ext.withheld = withhold;
}

static inline bool zw_ext_is_withheld(const struct zw_qp *qp)
{
	return qp->ext.withheld;
}

/*
 * A process may leave an ack corked in its socket, to ride with its answer. If it is killed, the
 * kernel sends the ack only if nothing is unread. So that takes a lone request, after which the
 * sender holds the next one back until the ack comes.
 */

/* Meanwhile a request is lone if it is copied, and no other is outstanding. */
static inline void zw_ext_offer_lone(struct zw_qp *qp, bool offer)
{
	qp->ext.offers_lone = offer && qp->ext.on;
}

static inline bool zw_ext_holds_back(const struct zw_qp *qp)
{
	return qp->ext.lone_end > qp->tx.confirmed;
}

static inline void zw_ext_stop_holding(struct zw_qp *qp)
{
	qp->ext.lone_end = 0;
}

/* Whether the ack that is owed is for a lone request, and nothing else is due either way. */
bool zw_ext_may_cork(const struct zw_qp *qp);

/* Whether the peer's latest request was a Write, which a program can see only in its memory. */
static inline bool zw_ext_peer_wrote(const struct zw_qp *qp)
{
	return qp->ext.peer_wrote;
}

/* Whether a request of the peer's waits for an ack that is not yet made. */
static inline bool zw_ext_ack_is_awaited(const struct zw_qp *qp)
{
	return qp->ext.awaited;
}

/* The position behind the latest ack that a request waited for. */
static inline u64 zw_ext_ack_end(const struct zw_qp *qp)
{
	return qp->ext.ack_end;
}

#endif
