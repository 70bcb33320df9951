/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Tracepoints. Callers pass only what they have at hand, and all else is worked out in
 * here, so an event that is off costs one no-op. Each needs the QP locked.
 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM zwarp

#if !defined(ZWK_DIAG_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define ZWK_DIAG_TRACE_H

#include <linux/tracepoint.h>

#include "kmod/qp.h"
#include "kmod/net/sock.h"

#ifndef ZWK_TRACE_NAMES
#define ZWK_TRACE_NAMES

void zwk_trace_init(void);
/* A ULP's ids are pointers, so they are disguised. */
u64 zwk_trace_id(const struct zwk_qp *qp, u64 id);
u64 zwk_trace_length(const struct zw_request *req);
u64 zwk_trace_remote_addr(const struct zwk_qp *qp, const struct zw_request *req);

#define zwk_show_op(op) __print_symbolic(op,				\
	{ ZW_OP_SEND, "send" },						\
	{ ZW_OP_WRITE, "write" },					\
	{ ZW_OP_READ, "read" },						\
	{ ZW_OP_COMPARE_SWAP, "compare_swap" },				\
	{ ZW_OP_FETCH_ADD, "fetch_add" },				\
	{ ZW_OP_BIND, "bind" },						\
	{ ZW_OP_INVALIDATE, "invalidate" },				\
	{ ZW_OP_RECEIVE, "receive" },					\
	{ ZW_OP_RECEIVE_WRITE, "receive_write" })

#define zwk_show_flags(flags) __print_flags(flags, "|",			\
	{ ZW_WORK_FENCE, "fence" },					\
	{ ZW_WORK_SIGNALED, "signaled" },				\
	{ ZW_WORK_SOLICITED, "solicited" },				\
	{ ZW_WORK_INVALIDATE, "invalidate" },				\
	{ ZW_WORK_IMMEDIATE, "immediate" })

#define ZWK_WORD_TEXT	16
#define ZWK_STATUS_TEXT	40

#endif

/* So that perf and trace-cmd find numbers in the format. */
TRACE_DEFINE_ENUM(ZW_OP_SEND);
TRACE_DEFINE_ENUM(ZW_OP_WRITE);
TRACE_DEFINE_ENUM(ZW_OP_READ);
TRACE_DEFINE_ENUM(ZW_OP_COMPARE_SWAP);
TRACE_DEFINE_ENUM(ZW_OP_FETCH_ADD);
TRACE_DEFINE_ENUM(ZW_OP_BIND);
TRACE_DEFINE_ENUM(ZW_OP_INVALIDATE);
TRACE_DEFINE_ENUM(ZW_OP_RECEIVE);
TRACE_DEFINE_ENUM(ZW_OP_RECEIVE_WRITE);

TRACE_EVENT(zwarp_startup,
	    TP_PROTO(const struct zwk_qp *qp),
	    TP_ARGS(qp),
	    TP_STRUCT__entry(__field(u32, qpn)
			     __array(char, device, IB_DEVICE_NAME_MAX)
			     __array(char, via, ZWK_WORD_TEXT)
			     __array(char, role, ZWK_WORD_TEXT)
			     __array(char, local, ZWK_ENDPOINT_TEXT)
			     __array(char, peer, ZWK_ENDPOINT_TEXT)),
	    TP_fast_assign(const struct zwk_history *it = &qp->history;

			   __entry->qpn = qp->ib->qp_num;
			   strscpy(__entry->device, qp->device->ib.name, IB_DEVICE_NAME_MAX);
			   strscpy(__entry->via, zwk_qp_via(qp), ZWK_WORD_TEXT);
			   strscpy(__entry->role, zwk_history_role(it), ZWK_WORD_TEXT);
			   zwk_sock_text(__entry->local, &it->local.address, it->local.port);
			   zwk_sock_text(__entry->peer, &it->peer.address, it->peer.port);),
	    TP_printk("qpn=%u device=%s via=%s role=%s local=%s peer=%s", __entry->qpn,
		      __entry->device, __entry->via, __entry->role, __entry->local,
		      __entry->peer));

TRACE_EVENT(zwarp_established,
	    TP_PROTO(const struct zwk_qp *qp),
	    TP_ARGS(qp),
	    TP_STRUCT__entry(__field(u32, qpn)
			     __field(u16, ird)
			     __field(u16, ord)
			     __field(u8, crc)
			     __field(u8, markers_in)
			     __field(u8, markers_out)
			     __field(u8, extensions)),
	    TP_fast_assign(const struct zw_negotiated *negotiated = &qp->core.negotiated;

			   __entry->qpn = qp->ib->qp_num;
			   __entry->ird = negotiated->ird;
			   __entry->ord = negotiated->ord;
			   __entry->crc = negotiated->crc;
			   __entry->markers_in = negotiated->markers_in;
			   __entry->markers_out = negotiated->markers_out;
			   __entry->extensions = negotiated->extension;),
	    TP_printk("qpn=%u crc=%u markers_in=%u markers_out=%u extensions=%u ird=%u ord=%u",
		      __entry->qpn, __entry->crc, __entry->markers_in, __entry->markers_out,
		      __entry->extensions, __entry->ird, __entry->ord));

TRACE_EVENT(zwarp_closed,
	    TP_PROTO(const struct zwk_qp *qp, enum zwk_reason kind, int detail),
	    TP_ARGS(qp, kind, detail),
	    TP_STRUCT__entry(__field(u32, qpn)
			     __array(char, cause, ZW_TEXT_SIZE)),
	    TP_fast_assign(__entry->qpn = qp->ib->qp_num;
			   zwk_reason_text(__entry->cause, kind, detail);),
	    TP_printk("qpn=%u cause=%s", __entry->qpn, __entry->cause));

TRACE_EVENT(zwarp_terminate,
	    TP_PROTO(const struct zwk_qp *qp),
	    TP_ARGS(qp),
	    TP_STRUCT__entry(__field(u32, qpn)
			     __field(u8, sent)
			     __field(u8, layer)
			     __field(u8, type)
			     __field(u8, code)
			     __array(char, cause, ZW_TEXT_SIZE)),
	    TP_fast_assign(u32 error = qp->core.error;

			   __entry->qpn = qp->ib->qp_num;
			   __entry->sent = !qp->core.peer_terminated;
			   __entry->layer = zw_error_layer(error);
			   __entry->type = zw_error_type(error);
			   __entry->code = (u8)error;
			   strscpy(__entry->cause, zw_error_name(error), ZW_TEXT_SIZE);),
	    TP_printk("qpn=%u sent=%u layer=%u type=%u code=0x%02x cause=%s", __entry->qpn,
		      __entry->sent, __entry->layer, __entry->type, __entry->code,
		      __entry->cause));

TRACE_EVENT(zwarp_request,
	    TP_PROTO(const struct zwk_qp *qp, const struct zw_request *req),
	    TP_ARGS(qp, req),
	    TP_STRUCT__entry(__field(u64, wr_id)
			     __field(u64, length)
			     __field(u64, remote_addr)
			     __field(u32, qpn)
			     __field(u8, op)
			     __field(u8, work_flags)),
	    TP_fast_assign(__entry->wr_id = zwk_trace_id(qp, req->id);
			   __entry->length = zwk_trace_length(req);
			   __entry->remote_addr = zwk_trace_remote_addr(qp, req);
			   __entry->qpn = qp->ib->qp_num;
			   __entry->op = req->op;
			   __entry->work_flags = req->flags;),
	    TP_printk("qpn=%u wr_id=0x%llx op=%s length=%llu remote_addr=0x%llx work_flags=%s",
		      __entry->qpn, __entry->wr_id, zwk_show_op(__entry->op), __entry->length,
		      __entry->remote_addr, zwk_show_flags(__entry->work_flags)));

TRACE_EVENT(zwarp_completion,
	    TP_PROTO(const struct zwk_qp *qp, const struct zw_completion_entry *done),
	    TP_ARGS(qp, done),
	    TP_STRUCT__entry(__field(u64, wr_id)
			     __field(u32, qpn)
			     __field(u32, length)
			     __field(u8, op)
			     __field(u8, status)
			     __array(char, result, ZWK_STATUS_TEXT)),
	    TP_fast_assign(__entry->wr_id = zwk_trace_id(qp, done->wr_id);
			   __entry->qpn = qp->ib->qp_num;
			   __entry->length = done->length;
			   __entry->op = done->opcode;
			   __entry->status = done->status;
			   strscpy(__entry->result, ib_wc_status_msg(done->status),
				   ZWK_STATUS_TEXT);),
	    TP_printk("qpn=%u wr_id=0x%llx op=%s length=%u status=%u result=%s", __entry->qpn,
		      __entry->wr_id, zwk_show_op(__entry->op), __entry->length,
		      __entry->status, __entry->result));

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH kmod/diag
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
