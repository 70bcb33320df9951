/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A queue pair and its stream: the core's interface to a host.
 *
 * The host offers arriving bytes to zw_rx_run(), collects frames to send with
 * zw_tx_fill(), and calls zw_sq_retire() after either. Whatever ends the stream
 * leaves the state at ZW_CLOSING. The host then sends the last frames that
 * zw_tx_fill() gives, makes sure that no lent page can still be delivered, and
 * only then calls zw_qp_restart() or zw_qp_flush().
 */
#ifndef ZW_CORE_QP_H
#define ZW_CORE_QP_H

#include "host.h"
#include "mpa_startup.h"
#include "rdmap_terminate.h"
#include "work.h"

/* Below this, a copy costs less than waiting to get the pages back. */
#define ZW_ZC_MIN	32768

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

/* The host's to set. It outlasts streams, and zw_qp_reset() leaves it alone. */
struct zw_setup {
	enum zw_transport transport;
	const void *srq_pd;	/* the SRQ's, if receives are shared */
	u32 denied;		/* ZW_REMOTE_* that the QP does not grant */
	u8 rnr_timer;		/* coded as in verbs */
	/*
	 * Its buffers hold others' data before and after use. So a message must fill
	 * its buffer without gaps, and no Read Response is lent.
	 */
	bool in_order_only;
	bool paused;		/* start no further request */
	/* TCP copies what is lent as the batch leaves, so nothing stays on loan. */
	bool tcp_copies;
};

/* Free-running indices, with retired <= sent <= fetched. */
struct zw_sq {
	struct zw_request *requests;
	u32 depth;		/* a power of two */
	u32 retired, sent, fetched;
	u32 send_msn, read_msn;	/* the next to use */
	u32 atomic_msn;		/* of the next Atomic Response */
	u32 reads;		/* outstanding, with atomics */
	u32 oldest_read;
	u32 read_placed;	/* bytes of its response so far */
	u32 resume_at;		/* bytes of the next request that the peer has had */
	bool rtr_read;		/* a response is due that no request awaits */
	bool stranded;		/* the peer has gone; the host will give the head up */
};

struct zw_rq {
	struct zw_receive receive;
	u32 msn;		/* of the Send in progress, or the next */
	u32 filled;		/* bytes of that Send so far */
	bool filling;		/* whether receive is in use */
	bool rnr;		/* a Send found no receive */
	bool skipping;		/* the rest of an unreliable Send is dropped */
};

struct zw_response {
	struct zw_bound_sge source;
	u64 sink_offset;	/* or an atomic's result */
	u32 sink_stag;		/* or its id */
	bool atomic;
};

struct zw_zc_response {
	struct zw_mr *mr;
	u64 end;
};

/* The peer's Reads and atomics, and answers that TCP may still hold. */
struct zw_responder {
	struct zw_response queue[ZW_MAX_READS];
	struct zw_zc_response zc[ZW_MAX_READS];
	u32 queue_head, queue_tail;
	u32 zc_head, zc_tail;
	u32 msn;
	u32 atomic_msn;		/* for the next Atomic Response */
};

enum zw_repeat_state {
	ZW_REPEAT_NONE,
	ZW_REPEAT_ASKED,	/* requests are dropped */
	ZW_REPEAT_NEXT,		/* the next frame of a request is the repeat */
};

/* A lent frame that came with a wrong sum; see repeat.c. */
struct zw_repeat {
	u8 header[ZW_HEADER_MAX];
	u32 field;		/* its CRC field */
	u32 position;		/* where it began */
	u32 offset;		/* bytes of its message that came before it */
	enum zw_repeat_state state;
};

struct zw_extension {
	struct zw_repeat repeat;
	u64 ack_end;		/* of the latest that a request was waiting for */
	u64 copy_bytes;		/* of requests, before any is lent again */
	u8 ack_flags;	/* for the next report */
	u8 peer_rnr_timer;
	bool on;
	bool ack_owed;
	bool awaited;		/* a request waits for the next report */
	bool behind_zc;	/* lent frames went ahead of that at report_end */
	bool pages_owed;	/* the next report gives lent pages back */
	bool withheld;		/* see zw_ext_may_withhold() */
	bool waiting;		/* our Send was refused; no request may leave */
	bool discarding;	/* we refused a Send, and drop requests */
};

/* A message being cut into frames. */
struct zw_message {
	struct zw_header header;	/* that of its first frame */
	const struct zw_bound_sge *sges;
	const u8 *bytes;		/* if there are no spans */
	u32 length;
	u32 sent;
	bool zc;
	bool ack_req;			/* ask for a report at its end */
	u8 body[ZW_ATOMIC_REQUEST_SIZE];	/* for bytes to point at */
};

enum zw_source {
	ZW_FROM_NONE,
	ZW_FROM_SQ,
	ZW_FROM_RESPONDER,
};

/* A position is a count of the bytes of frames, in one direction. */
struct zw_tx {
	struct zw_message message;
	u64 position;
	u64 last_zc;
	u64 confirmed;
	u32 segment;		/* size of a TCP segment, if aligned */
	u32 room;		/* left in the current one */
	u8 source;		/* of message */
	u8 last_source;
	bool opened;		/* see opening.c */
	u8 terminate_size;	/* 0 unless one is waiting to leave */
	u8 terminate[ZW_TERMINATE_MAX];
};

#define ZW_EARLY_STRETCHES	32

struct zw_stretch {
	u64 start, end;
};

/* The runs of frames that were placed before their turn, in order. */
struct zw_early {
	struct zw_stretch placed[ZW_EARLY_STRETCHES];
	u32 count;
};

struct zw_rx {
	struct zw_header header;
	struct zw_cursor sink;	/* where payload goes */
	struct zw_bound_sge target;	/* of a Write */
	u64 position;
	u32 left;		/* payload bytes of this frame not yet taken */
	u32 crc;		/* its CRC field as first read, or 0 with CRC off */
	u32 written;		/* bytes of the latest Write, for its immediate */
	u32 taken;		/* bytes of an unfinished Write or Send */
	bool write_ended;
	bool write_lost;	/* an unreliable one, in whole or in part */
	bool heard;		/* a request has come */
	bool halted;		/* a Terminate waits for earlier responses */
	bool reset;		/* see zw_rx_reset() */
	bool in_frame;
	bool dropped;		/* the frame is read and ignored */
	u8 raw[ZW_HEADER_MAX];
	struct zw_early early;
};

struct zw_qp {
	const void *pd;
	struct zw_setup setup;
	enum zw_state state;
	struct zw_negotiated negotiated;
	u32 error;		/* the Terminate that ended the stream, if any */
	bool peer_terminated;	/* whether it came from the peer */
	bool lost;		/* the stream was ended by the peer alone */

	struct zw_sq sq;
	struct zw_rq rq;
	struct zw_tx tx;
	struct zw_rx rx;
	struct zw_extension ext;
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
 * Whether a reset could lose a report, and so fail a request that has been placed. After
 * a reset the peer reads nothing behind a lent frame.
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

/*
 * Takes what it can of the @len bytes that follow those taken before, and
 * returns how many. The host offers the rest again, with more behind it; that
 * is less than one frame unless zw_rx_stalled().
 */
u32 zw_rx_run(struct zw_qp *qp, u32 len);

/*
 * With terms.early: the host has @len bytes that lie behind a gap, @at bytes past
 * those taken. They will be offered to zw_rx_run() in their turn all the same.
 */
void zw_rx_early(struct zw_qp *qp, u32 at, u32 len);

/*
 * The peer has reset the connection, and may have reused the pages that it lent. What
 * is still on offer is taken only up to the first lent frame.
 */
void zw_rx_reset(struct zw_qp *qp);

/* A plain peer's Send waits for a receive. The host decides for how long. */
static inline bool zw_rx_stalled(const struct zw_qp *qp)
{
	return qp->rq.rnr && !qp->ext.on;
}

/* Ends the wait: because a receive has been posted, or with a Terminate. */
static inline void zw_rx_resume(struct zw_qp *qp)
{
	qp->rq.rnr = false;
}

void zw_rx_give_up(struct zw_qp *qp);

/* Whether frames are cut to fit TCP segments, each batch starting one. */
static inline bool zw_tx_is_aligned(const struct zw_qp *qp)
{
	return !qp->ext.on || qp->negotiated.markers_out;
}

/* The size of the largest frame that would leave now. */
u32 zw_tx_frame_size(struct zw_qp *qp);

/* Fills an empty batch. Returns true if there was more than it had room for. */
bool zw_tx_fill(struct zw_qp *qp);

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

static inline bool zw_sq_is_drained(const struct zw_qp *qp)
{
	return qp->sq.retired == qp->sq.fetched;
}

/*
 * Whether a report is owed that only completes small requests. The host may then set
 * ext.withheld, for a bounded time, and the report leaves only with another frame.
 */
static inline bool zw_ext_may_withhold(const struct zw_qp *qp)
{
	return qp->ext.ack_owed && !qp->ext.pages_owed && !qp->ext.ack_flags &&
	       qp->state == ZW_RUNNING && !zw_qp_zc_in_flight(qp);
}

/* While ext.waiting: the microseconds that one retry stands for. */
u32 zw_ext_retry_time(const struct zw_qp *qp);

#endif
