/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * The parts of a queue pair that are the core's own. A host sees them only so that it can
 * embed a struct zw_qp and inline the functions of qp.h.
 */
#ifndef ZW_CORE_QP_LAYOUT_H
#define ZW_CORE_QP_LAYOUT_H

#include "rdmap_terminate.h"
#include "work.h"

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
	u32 srq_num;		/* of the XRC SRQ in use, if the QP has its PD */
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

/* A zero-copy frame that came with a wrong sum; see repeat.c. */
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
	u64 lone_end;		/* of our latest lone request */
	u64 copy_bytes;		/* of requests, before zero-copy resumes */
	u32 srq_sent, srq_received;	/* the numbers in the latest XRC messages */
	u8 ack_flags;	/* for the next ack */
	u8 peer_rnr_timer;
	bool on;
	bool ack_owed;
	bool awaited;		/* a request waits for the next ack */
	bool behind_zc;	/* zero-copy frames went ahead of that at ack_end */
	bool pages_owed;	/* the next ack gives zero-copy pages back */
	bool withheld;		/* see zw_ext_may_withhold() */
	bool offers_lone;	/* see zw_ext_offer_lone() */
	bool peer_lone;		/* the peer's latest request was lone */
	bool peer_wrote;	/* it was a Write */
	bool waiting;		/* our Send got an RNR NAK; no request may leave */
	bool discarding;	/* we sent an RNR NAK, and drop requests */
};

/* A message being cut into frames. */
struct zw_message {
	struct zw_header header;	/* that of its first frame */
	const struct zw_bound_sge *sges;
	const u8 *bytes;		/* if there are no SGEs */
	u32 length;
	u32 sent;
	bool zc;
	bool on_demand;			/* some of its SGEs are */
	bool ack_req;			/* ask for an ack at its end */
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
	u64 awaited;		/* the end of the latest signaled Send or Write */
	u64 prompt_due;		/* see zw_qp_prompt_ack(); 0 until the host has asked */
	u32 segment;		/* size of a TCP segment, if aligned */
	u32 room;		/* left in the current one */
	u8 source;		/* of message */
	u8 last_source;
	bool opened;		/* see mpa_rtr.c */
	bool prompt_owed;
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
	struct zw_bound_sge target;	/* of a Write or an atomic */
	u64 position;
	u64 fault_deadline;	/* see zw_qp_limit_fault(); 0 until the host has asked */
	u32 left;		/* payload bytes of this frame not yet taken */
	u32 beyond;		/* those of its message behind it, if that is known */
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
	bool on_demand;		/* some of its sink is */
	bool faulting;		/* it waits for pages */
	bool missed;		/* a page went just before it was written */
	u8 raw[ZW_HEADER_MAX];
	struct zw_early early;
};

/* Since when the Send with this number has waited for a receive. */
struct zw_wait {
	u64 since;
	u32 msn;
	bool begun;
};

/* The access that the host is bringing pages in for. */
struct zw_fault {
	u64 addr;
	u32 len;
	u32 key;
	bool begun;
};

/* What the program has yet to hear of. */
struct zw_owed {
	u64 flushed_at;
	u32 cq_end[2];		/* the send and receive CQs' tails after its last successes */
	u8 event;		/* enum zw_event; each state owes at most one */
};

#endif
