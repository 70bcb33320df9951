// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What makes a request valid, and the messages that it becomes. */
#include "internal.h"

/* No region has this key. */
#define FENCE_KEY	0xff

bool zw_request_is_agreed(const struct zw_qp *qp, const struct zw_request *req)
{
	if (req->flags & ZW_WORK_ATOMIC)
		return qp->ext.on && qp->negotiated.extension >= 3;
	if (zw_stream_transport(qp) != ZW_IWARP || qp->ext.on)
		return true;
	if (req->flags & ZW_WORK_IMMEDIATE)
		return req->op == ZW_OP_WRITE && qp->negotiated.rfc7306;
	return !zw_op_is_atomic(req->op) || qp->negotiated.rfc7306;
}

static bool is_possible(const struct zw_qp *qp, const struct zw_request *req)
{
	enum zw_transport transport = zw_stream_transport(qp);

	if (transport == ZW_UD)
		return req->op == ZW_OP_SEND && !(req->flags & ZW_WORK_INVALIDATE);
	if (!zw_op_reads(req->op))
		return transport != ZW_UC || !(req->flags & ZW_WORK_ATOMIC);
	return !req->inline_data && transport != ZW_UC &&
	       (transport != ZW_IWARP || qp->negotiated.ord);
}

/*
 * Such a Read is only to wait for earlier requests, and its data is ignored. UCX posts it where
 * an adapter has told it no key for that purpose. An empty Read waits too, and needs none.
 */
static bool is_fence(const struct zw_qp *qp, const struct zw_request *req)
{
	return qp->setup.roce && req->op == ZW_OP_READ && req->remote_key == FENCE_KEY &&
	       !req->remote_addr;
}

void zw_request_validate(struct zw_qp *qp, struct zw_request *req)
{
	if (is_fence(qp, req))
		req->num_sge = 0;
	if (!req->status && !is_possible(qp, req))
		req->status = ZW_LOCAL_OPERATION_ERROR;
	if (zw_op_is_local(req->op)) {
		req->num_sge = 0;
		req->length = 0;
	} else if (!req->status && !req->inline_data) {
		req->status = zw_sges_bind(qp, qp->pd, req->sges, req->num_sge,
					   zw_op_reads(req->op) ? ZW_LOCAL_WRITE : 0,
					   &req->length);
	}
	if (req->status)
		req->num_sge = 0;
	else if ((zw_op_is_atomic(req->op) || (req->flags & ZW_WORK_ATOMIC)) &&
		 req->length != sizeof(u64))
		req->status = ZW_LOCAL_LENGTH_ERROR;
}

static void describe_read(const struct zw_request *req,
			  struct zw_message *message)
{
	struct zw_read_request read = {
		.sink_stag = ZW_SINK_STAG,
		.source_stag = req->remote_key,
		.source_offset = req->remote_addr,
		.length = req->length,
	};

	if (!read.length && !read.source_stag)
		read.source_stag = ZW_SINK_STAG;
	zw_read_request_encode(&read, message->body);
	zw_message_control(message, ZW_READ_REQUEST, ZW_QUEUE_READ, req->msn,
			   message->body, ZW_READ_REQUEST_SIZE);
}

static void describe_atomic(const struct zw_request *req,
			    struct zw_message *message)
{
	struct zw_atomic atomic = {
		.code = ZW_FETCH_ADD,
		.id = req->msn,
		.stag = req->remote_key,
		.offset = req->remote_addr,
		.data = req->atomic.compare_add,
		.compare_mask = ~0ULL,
	};

	if (req->op == ZW_OP_COMPARE_SWAP) {
		atomic.code = ZW_COMPARE_SWAP;
		atomic.data = req->atomic.swap;
		atomic.mask = ~0ULL;
		atomic.compare = req->atomic.compare_add;
	}
	zw_atomic_encode(&atomic, message->body);
	zw_message_control(message, ZW_ATOMIC_REQUEST, ZW_QUEUE_READ, req->msn,
			   message->body, ZW_ATOMIC_REQUEST_SIZE);
}

/* Verbs' four bytes come first, as adapters have them. */
static void describe_immediate(const struct zw_request *req,
			       struct zw_message *message)
{
	zw_put64(message->body, (u64)req->immediate << 32);
	zw_message_control(message, req->flags & ZW_WORK_SOLICITED ?
				    ZW_IMMEDIATE_SE : ZW_IMMEDIATE,
			   ZW_QUEUE_SEND, req->msn, message->body,
			   ZW_IMMEDIATE_SIZE);
}

static u8 send_opcode(u8 flags)
{
	if (flags & ZW_WORK_INVALIDATE)
		return flags & ZW_WORK_SOLICITED ? ZW_SEND_SE_INV : ZW_SEND_INV;
	return flags & ZW_WORK_SOLICITED ? ZW_SEND_SE : ZW_SEND;
}

static void describe_data(struct zw_qp *qp, struct zw_request *req,
			  struct zw_message *message)
{
	struct zw_header *header = &message->header;

	zw_message_control(message, send_opcode(req->flags), ZW_QUEUE_SEND,
			   req->msn, req->inline_data, req->length);
	if (!req->inline_data) {
		message->sges = req->sges;
		message->on_demand = zw_sges_are_on_demand(req->sges, req->num_sge);
		message->zc = !qp->ext.copy_bytes && !message->on_demand &&
			      zw_frame_can_zc(qp, req->length);
		req->zc |= message->zc && !qp->setup.tcp_copies;
	}
	message->sent = qp->sq.resume_at;
	qp->sq.resume_at = 0;
	if (qp->ext.copy_bytes > req->length)
		qp->ext.copy_bytes -= req->length;
	else
		qp->ext.copy_bytes = 0;

	if (req->op == ZW_OP_WRITE) {
		header->opcode = ZW_WRITE;
		header->control = ZW_DDP_TAGGED | (req->flags & ZW_WORK_ATOMIC ? ZW_DDP_ATOMIC : 0);
		header->offset = req->remote_addr;
		header->stag = req->remote_key;
		if (!req->length && !header->stag)
			header->stag = ZW_SINK_STAG;
	} else if (req->flags & ZW_WORK_INVALIDATE) {
		header->stag = req->remote_key;
	} else if (req->flags & ZW_WORK_IMMEDIATE) {
		header->control = ZW_DDP_IMMEDIATE;
		header->stag = req->immediate;
	}
}

void zw_request_describe(struct zw_qp *qp, struct zw_request *req,
			 struct zw_message *message)
{
	req->msn = zw_op_reads(req->op) ? qp->sq.read_msn : qp->sq.send_msn;
	if (req->op == ZW_OP_READ) {
		describe_read(req, message);
	} else if (zw_op_is_atomic(req->op)) {
		describe_atomic(req, message);
	} else if (req->performed) {
		describe_immediate(req, message);
		message->ack_req = true;
	} else {
		describe_data(qp, req, message);
		message->ack_req = req->op == ZW_OP_SEND || !(req->flags & ZW_WORK_IMMEDIATE);
	}
}

bool zw_request_produced(const struct zw_request *req,
			 const struct zw_header *header)
{
	u64 start = header->offset - req->remote_addr;
	bool last = header->control & ZW_DDP_LAST;

	/* An empty Write has no key to get wrong, but it can name a wrong SRQ. */
	if (header->opcode == ZW_WRITE && !header->length)
		return req->op == ZW_OP_WRITE && !req->length && !start;
	if (header->opcode == ZW_WRITE)
		return req->op == ZW_OP_WRITE && req->remote_key == header->stag &&
		       start < req->length &&
		       (last ? header->length == req->length - start :
			       header->length < req->length - start);
	if (zw_asks_response(header->opcode))
		return zw_op_reads(req->op) && req->msn == header->msn;
	return zw_takes_receive(header->opcode) && zw_needs_receive(req) &&
	       req->msn == header->msn;
}
