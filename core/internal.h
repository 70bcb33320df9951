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
#define ZW_CONTROL_MAX		ZW_TERMINATE_MAX

static inline bool zw_before(u32 a, u32 b)
{
	return (a - b) >> 31;
}

static inline bool zw_is_send(u8 opcode)
{
	return opcode >= ZW_SEND && opcode <= ZW_SEND_SE_INV;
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
	message->spans = NULL;
	message->bytes = bytes;
	message->length = length;
	message->sent = 0;
	message->lend = false;
	message->confirm = false;
}

/* qp.c: as zw_qp_fail(), quoting the frame being received. */
void zw_qp_fail_frame(struct zw_qp *qp, u32 error, const u8 *read_request);

/* frame.c */
void zw_frame_new_batch(struct zw_qp *qp);
bool zw_frame_can_lend(struct zw_qp *qp, u32 length);
/* Adds the message's next frame to the batch, if there is room. */
bool zw_frame_put(struct zw_qp *qp, struct zw_message *message);

/* opening.c */
bool zw_opening_put(struct zw_qp *qp);
/* Called for the first frame received; returns true if it is to be ignored. */
bool zw_opening_received(struct zw_qp *qp);

/*
 * inbound.c. Opening a frame checks rx.header and sets rx.sink, or fails the
 * QP, or stalls. Control messages have no sink and come whole.
 */
bool zw_inbound_is_control(const struct zw_header *header);
void zw_inbound_open(struct zw_qp *qp);
void zw_inbound_control(struct zw_qp *qp, const u8 *body, u32 len);
void zw_inbound_placed(struct zw_qp *qp);

/* sq.c */
bool zw_sq_next(struct zw_qp *qp, struct zw_message *message);
void zw_sq_sent(struct zw_qp *qp, const struct zw_message *message);
/* The peer dropped everything from this Send on. False if there is none. */
bool zw_sq_rewind(struct zw_qp *qp, u32 msn);
u32 zw_sq_open_response(struct zw_qp *qp);
u32 zw_sq_response_placed(struct zw_qp *qp);
void zw_sq_blame(struct zw_qp *qp, u32 error, const struct zw_header *header);
bool zw_sq_revoke(struct zw_qp *qp, const struct zw_region *region);
void zw_sq_flush(struct zw_qp *qp);

/* rq.c */
u32 zw_rq_open_send(struct zw_qp *qp);
u32 zw_rq_send_placed(struct zw_qp *qp);
bool zw_rq_revoke(struct zw_qp *qp, const struct zw_region *region);
void zw_rq_flush(struct zw_qp *qp);

/* responder.c */
u32 zw_responder_add(struct zw_qp *qp, const u8 *read_request);
bool zw_responder_next(struct zw_qp *qp, struct zw_message *message);
void zw_responder_sent(struct zw_qp *qp, const struct zw_message *message);
void zw_responder_release(struct zw_qp *qp, u64 frame);
bool zw_responder_uses(const struct zw_qp *qp, const struct zw_region *region);
void zw_responder_flush(struct zw_qp *qp);

/* extension.c */
bool zw_ext_put_hello(struct zw_qp *qp);
/* With @riding, other frames are about to leave anyway. */
bool zw_ext_put_report(struct zw_qp *qp, bool riding);
void zw_ext_refuse(struct zw_qp *qp);
bool zw_ext_discards(struct zw_qp *qp);
u32 zw_ext_received(struct zw_qp *qp, const u8 *body, u32 len);

#endif
