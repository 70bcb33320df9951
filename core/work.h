/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Requests, receives and completions, as they pass between host and core. */
#ifndef ZW_CORE_WORK_H
#define ZW_CORE_WORK_H

#include "region.h"

#define ZW_MAX_SPANS	16
#define ZW_MAX_READS	128
#define ZW_MAX_MESSAGE	0x80000000U

/* Numbered as verbs numbers them. */
enum zw_status {
	ZW_SUCCESS = 0,
	ZW_LOCAL_LENGTH_ERROR = 1,
	ZW_LOCAL_OPERATION_ERROR = 2,
	ZW_LOCAL_PROTECTION_ERROR = 4,
	ZW_FLUSHED = 5,
	ZW_REMOTE_INVALID_REQUEST = 9,
	ZW_REMOTE_ACCESS_ERROR = 10,
	ZW_REMOTE_OPERATION_ERROR = 11,
	ZW_RECEIVER_NOT_READY = 13,
};

/* Numbered as verbs numbers them in a completion. */
enum zw_op {
	ZW_OP_SEND = 0,
	ZW_OP_WRITE = 1,
	ZW_OP_READ = 2,
	ZW_OP_RECEIVE = 128,
};

#define ZW_WORK_FENCE		0x01
#define ZW_WORK_SIGNALED	0x02
#define ZW_WORK_SOLICITED	0x04
#define ZW_WORK_INVALIDATE	0x08

struct zw_request {
	u64 id;
	u64 remote_addr;
	struct zw_span *spans;
	const u8 *inline_data;	/* in place of spans, or NULL */
	u32 length;		/* the host sets it only with inline_data */
	u32 remote_key;		/* the target, or the key to invalidate */
	u8 op;
	u8 flags;		/* ZW_WORK_* */
	u8 span_count;
	u8 status;

	/* The rest is the core's. */
	u32 msn;
	u64 awaits;		/* the frame that must be confirmed, or 0 */
	bool reading;		/* a Read whose response has not all come */
};

struct zw_receive {
	u64 id;
	struct zw_span spans[ZW_MAX_SPANS];
	u8 span_count;
	u8 status;
	u32 length;		/* the core's */
};

struct zw_completion {
	u64 id;
	u32 length;
	u32 invalidated_key;
	u32 error;		/* enum zw_error */
	u8 op;
	u8 status;
	u8 flags;		/* ZW_WORK_SOLICITED, ZW_WORK_INVALIDATE */
};

#endif
