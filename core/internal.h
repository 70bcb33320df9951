/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* How the parts of a queue pair call each other. Not for hosts. */
#ifndef ZW_CORE_INTERNAL_H
#define ZW_CORE_INTERNAL_H

#include "qp.h"

/*
 * A Read may scatter, so its sink is named by a constant, and a response is
 * matched to the oldest Read. Some adapters refuse STag 0 even with no data.
 */
#define ZW_SINK_STAG		0x7a770001U

/* The longest untagged message that is for the core itself. */
#define ZW_CONTROL_MAX		(ZW_ATOMIC_REQUEST_SIZE + 4)

static inline bool zw_before(u32 a, u32 b)
{
	return (a - b) >> 31;
}

static inline bool zw_is_send(u8 opcode)
{
	return opcode >= ZW_SEND && opcode <= ZW_SEND_SE_INV;
}

static inline bool zw_is_write_or_send(u8 opcode)
{
	return opcode == ZW_WRITE || zw_is_send(opcode);
}

static inline bool zw_is_immediate(u8 opcode)
{
	return opcode == ZW_IMMEDIATE || opcode == ZW_IMMEDIATE_SE;
}

static inline bool zw_takes_receive(u8 opcode)
{
	return zw_is_send(opcode) || zw_is_immediate(opcode);
}

static inline bool zw_asks_response(u8 opcode)
{
	return opcode == ZW_READ_REQUEST || opcode == ZW_ATOMIC_REQUEST;
}

static inline bool zw_is_request(u8 opcode)
{
	return opcode == ZW_WRITE || zw_takes_receive(opcode) || zw_asks_response(opcode);
}

static inline bool zw_is_atomic_write(const struct zw_qp *qp, const struct zw_header *header)
{
	return (header->control & ZW_DDP_ATOMIC) && header->opcode == ZW_WRITE && qp->ext.on;
}

static inline bool zw_op_is_atomic(u8 op)
{
	return op == ZW_OP_COMPARE_SWAP || op == ZW_OP_FETCH_ADD;
}

static inline bool zw_op_reads(u8 op)
{
	return op == ZW_OP_READ || zw_op_is_atomic(op);
}

static inline bool zw_op_is_local(u8 op)
{
	return op == ZW_OP_BIND || op == ZW_OP_INVALIDATE;
}

static inline bool zw_needs_receive(const struct zw_request *req)
{
	return req->op == ZW_OP_SEND || (req->flags & ZW_WORK_IMMEDIATE);
}

static inline struct zw_request *zw_slot(const struct zw_sq *sq, u32 index)
{
	return &sq->requests[index & (sq->depth - 1)];
}

static inline bool zw_rx_is_open(const struct zw_qp *qp)
{
	return qp->state == ZW_RUNNING && !qp->rx.halted;
}

static inline bool zw_rx_is_zc(const struct zw_qp *qp)
{
	return qp->ext.on && (qp->rx.raw[ZW_LENGTH_SIZE] & ZW_DDP_ZC);
}

/* Stores a few bytes of our own, in order. False if the region has ended. */
static inline bool zw_cursor_store(struct zw_cursor *cursor, const u8 *bytes,
				   u32 len)
{
	while (len) {
		u64 addr;
		u32 piece = zw_cursor_next(cursor, len, &addr);

		if (!zw_host_place_last(cursor->sge->mr, addr, bytes, piece))
			return false;
		bytes += piece;
		len -= piece;
	}
	return true;
}

/* A one-frame untagged message. */
static inline void zw_message_control(struct zw_message *message, u8 opcode,
				      u32 queue, u32 msn, const u8 *bytes,
				      u32 length)
{
	message->header = (struct zw_header) {
		.opcode = opcode,
		.queue = queue,
		.msn = msn,
	};
	message->sges = NULL;
	message->bytes = bytes;
	message->length = length;
	message->sent = 0;
	message->zc = false;
	message->on_demand = false;
	message->ack_req = false;
}

/* The peer checks neither its STag nor its offset (RFC 5041, 5.2). */
static inline void zw_message_empty_write(struct zw_message *message)
{
	zw_message_control(message, ZW_WRITE, 0, 0, NULL, 0);
	message->header.control = ZW_DDP_TAGGED;
	message->header.stag = ZW_SINK_STAG;
}

/* qp.c: as zw_qp_fail(), quoting the frame being received. */
void zw_qp_fail_frame(struct zw_qp *qp, u32 error, const u8 *read_request);
/* Before it fails a request: a QP that is connected to itself will read no ack or Terminate. */
void zw_qp_blame_self(struct zw_qp *qp, u32 error, const struct zw_header *header);

/* odp.c */
enum zw_presence {
	ZW_PRESENT,
	ZW_ABSENT,		/* the host will run the QP again */
	ZW_HOLE,		/* not mapped, or not for this kind of access */
};

/* Before the next @len bytes at @cursor are used, of @total that will be. */
enum zw_presence zw_page_in(struct zw_qp *qp, struct zw_cursor cursor, u32 len, u32 total,
			    bool write);
/* The same for input, which stalls while they are absent. */
enum zw_presence zw_rx_page_in(struct zw_qp *qp, struct zw_cursor sink, u32 len, u32 total);
void zw_faults_end(struct zw_qp *qp);

/* xrc.c */
/* Before a request leaves. Returns false if there was no room. */
bool zw_xrc_name_srq(struct zw_qp *qp);
/* Before a frame of a request is opened. Returns an enum zw_error. */
u32 zw_xrc_open(struct zw_qp *qp);

/* mpa_tx.c */
void zw_frame_new_batch(struct zw_qp *qp);
bool zw_frame_can_zc(struct zw_qp *qp, u32 length);
/* Adds the message's next frame to the batch, if there is room. */
bool zw_frame_put(struct zw_qp *qp, struct zw_message *message);

/* mpa_rtr.c */
bool zw_rtr_put(struct zw_qp *qp);
/* Called for the first frame received; returns true if it is to be ignored. */
bool zw_rtr_received(struct zw_qp *qp);

/*
 * rdmap_rx.c. Opening a frame checks rx.header and sets rx.sink, or fails the
 * QP, or stalls. Control messages have no sink and come whole.
 */
bool zw_rdmap_is_control(const struct zw_header *header);
/* Returns the enum zw_error of a header that is wrong in any state. */
u32 zw_rdmap_check(const struct zw_qp *qp, const struct zw_header *header);
void zw_rdmap_open(struct zw_qp *qp);
void zw_rdmap_control(struct zw_qp *qp, const u8 *body, u32 len);
void zw_rdmap_placed(struct zw_qp *qp);
/* The sink cannot be written after all: @error is for a Write. Returns whether to go on. */
bool zw_rdmap_lose_sink(struct zw_qp *qp, u32 error);

/* rdmap_wr.c */
bool zw_request_is_agreed(const struct zw_qp *qp, const struct zw_request *req);
void zw_request_validate(struct zw_qp *qp, struct zw_request *req);
void zw_request_describe(struct zw_qp *qp, struct zw_request *req,
			 struct zw_message *message);
bool zw_request_produced(const struct zw_request *req,
			 const struct zw_header *header);

/* rdmap_requester.c */
u32 zw_response_open(struct zw_qp *qp);
u32 zw_response_placed(struct zw_qp *qp);
u32 zw_response_atomic(struct zw_qp *qp, const u8 *body);
void zw_response_lose_sink(struct zw_qp *qp);

/* sq.c */
bool zw_sq_next(struct zw_qp *qp, struct zw_message *message);
/* Ends the stream if the source of the request in hand has been invalidated. */
bool zw_sq_may_go_on(struct zw_qp *qp);
/* The rest of the request in hand cannot be read. */
void zw_sq_break_off(struct zw_qp *qp);
/* Ends the stream for a request that has a local error as its status. */
void zw_sq_fail_locally(struct zw_qp *qp);
/* A faulty request ends the stream when its turn comes. */
void zw_sq_fail_by(struct zw_qp *qp, const struct zw_request *req);
void zw_sq_sent(struct zw_qp *qp, const struct zw_message *message);
/* The peer dropped everything from this Send on. False if there is none. */
bool zw_sq_rewind(struct zw_qp *qp, u32 msn);
/* The same from the frame at @position, which is @offset bytes into its message. */
bool zw_sq_rewind_to_frame(struct zw_qp *qp, u64 position, u32 offset);
/* Completes the requests that are done, and whose frames end by @position. */
void zw_sq_retire_until(struct zw_qp *qp, u64 position);
/* The stream is lost. Returns false if a request has failed already. */
bool zw_sq_abandon(struct zw_qp *qp);
void zw_sq_blame(struct zw_qp *qp, u32 error, const struct zw_header *header);
bool zw_sq_revoke(struct zw_qp *qp, const struct zw_mr *mr);
void zw_sq_flush(struct zw_qp *qp);

/* rq.c */
bool zw_rq_take(struct zw_qp *qp);
void zw_rq_complete(struct zw_qp *qp, struct zw_completion *done);
void zw_rq_immediate(struct zw_qp *qp, const u8 *body);
u32 zw_rq_open_send(struct zw_qp *qp);
u32 zw_rq_send_placed(struct zw_qp *qp);
bool zw_rq_revoke(struct zw_qp *qp, const struct zw_mr *mr);
void zw_rq_flush(struct zw_qp *qp);

/* rdmap_responder.c */
static inline bool zw_responder_is_idle(const struct zw_qp *qp)
{
	return qp->responder.queue_head == qp->responder.queue_tail;
}

u32 zw_responder_read(struct zw_qp *qp, const u8 *body);
u32 zw_responder_atomic(struct zw_qp *qp, const u8 *body);
bool zw_responder_next(struct zw_qp *qp, struct zw_message *message);
/* A Read cannot be answered after all. */
void zw_responder_fail(struct zw_qp *qp, u32 error);
/* Fails the QP if the window that is being read has been invalidated. */
bool zw_responder_may_go_on(struct zw_qp *qp);
void zw_responder_sent(struct zw_qp *qp, const struct zw_message *message);
void zw_responder_release(struct zw_qp *qp, u64 position);
bool zw_responder_uses(const struct zw_qp *qp, const struct zw_mr *mr);
void zw_responder_flush(struct zw_qp *qp);

/* extension.c */
bool zw_ext_put_hello(struct zw_qp *qp);
/* With @riding, other frames are about to leave anyway. */
bool zw_ext_put_ack(struct zw_qp *qp, bool riding);
bool zw_ext_put_srq(struct zw_qp *qp, u32 number);
void zw_ext_rnr_nak(struct zw_qp *qp);
/* Has the Send that got an RNR NAK come again. */
void zw_ext_ready(struct zw_qp *qp);
void zw_ext_ask_repeat(struct zw_qp *qp);
/* Whether the frame in rx.header is dropped, because it is going to come again. */
bool zw_ext_discards(const struct zw_qp *qp);
u32 zw_ext_received(struct zw_qp *qp, const u8 *body, u32 len);

static inline bool zw_ext_is_discarding(const struct zw_qp *qp)
{
	return qp->ext.discarding || qp->ext.repeat.state == ZW_REPEAT_ASKED;
}

/* repeat.c */
static inline bool zw_repeat_is_agreed(const struct zw_qp *qp)
{
	return qp->ext.on && qp->negotiated.extension >= 2;
}

/* The frame in rx.header has a wrong sum in @field. Returns whether that is survived. */
bool zw_repeat_ask(struct zw_qp *qp, u32 field);
/* A repeat is due, and the frame at @at has a right sum. False if it repeats another. */
bool zw_repeat_check(struct zw_qp *qp, u32 at);
/* The peer asks for the frame at @position. Returns false if there is none. */
bool zw_repeat_answer(struct zw_qp *qp, u64 position, u32 offset);

#endif
