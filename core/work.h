/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Requests, receives and completions, as they pass between host and core. */
#ifndef ZW_CORE_WORK_H
#define ZW_CORE_WORK_H

#include "../uapi/zwarp_abi.h"
#include "mr.h"

#define ZW_MAX_READS	128
#define ZW_MAX_MESSAGE	0x80000000U

/* Numbered as verbs numbers them. */
enum zw_status {
	ZW_SUCCESS = 0,
	ZW_LOCAL_LENGTH_ERROR = 1,
	ZW_LOCAL_OPERATION_ERROR = 2,
	ZW_LOCAL_PROTECTION_ERROR = 4,
	ZW_FLUSHED = 5,
	ZW_MW_BIND_ERROR = 6,
	ZW_REMOTE_INVALID_REQUEST = 9,
	ZW_REMOTE_ACCESS_ERROR = 10,
	ZW_REMOTE_OPERATION_ERROR = 11,
	ZW_NO_ANSWER = 12,
	ZW_RECEIVER_NOT_READY = 13,
};

/* Numbered as verbs numbers them in a completion. */
enum zw_op {
	ZW_OP_SEND = 0,
	ZW_OP_WRITE = 1,
	ZW_OP_READ = 2,
	ZW_OP_COMPARE_SWAP = 3,
	ZW_OP_FETCH_ADD = 4,
	ZW_OP_BIND = 5,
	ZW_OP_INVALIDATE = 6,
	ZW_OP_ATOMIC_WRITE = 9,	/* only in a completion; see ZW_WORK_ATOMIC */
	ZW_OP_RECEIVE = 128,
	ZW_OP_RECEIVE_WRITE = 129,
};

#define ZW_WORK_FENCE		0x01
#define ZW_WORK_SIGNALED	0x02
#define ZW_WORK_SOLICITED	0x04
#define ZW_WORK_INVALIDATE	0x08	/* a Read's own first key, else the peer's */
#define ZW_WORK_IMMEDIATE	0x10
#define ZW_WORK_DATAGRAM	0x20
#define ZW_WORK_IPV4		0x40	/* a datagram whose GRH holds an IPv4 header */
#define ZW_WORK_ATOMIC		0x80	/* a Write of one aligned word */

/* An IPv6 address, or an IPv4 one mapped into that form. */
struct zw_gid {
	u8 raw[16];
};

struct zw_destination {
	struct zw_gid gid;
	u32 qp_number;
	u8 source_index;	/* in the host's table of GIDs */
	u8 traffic_class;
	u8 hop_limit;
};

struct zw_request {
	u64 id;
	u64 remote_addr;
	struct zw_bound_sge *sges;
	const u8 *inline_data;	/* in place of SGEs, or NULL */
	u32 length;		/* the host sets it only with inline_data */
	u32 remote_key;		/* or a window's, one to invalidate, or a Q_Key */
	u32 immediate;
	u32 srq_num;		/* on an XRC initiator */
	union {
		struct {
			u64 compare_add;
			u64 swap;
		} atomic;
		struct zw_binding binding;
		struct zw_destination destination;
	};
	u8 op;
	u8 flags;		/* ZW_WORK_* */
	u8 num_sge;
	u8 status;

	/* The rest is the core's. */
	u32 msn;
	u64 end;		/* the position behind its last frame, or 0 */
	bool reading;		/* its response has not all come */
	bool zc;
	bool performed;		/* its local work, or the Write before its immediate */
	bool stripped;		/* it left, and then one of its regions went */
};

struct zw_receive {
	u64 id;
	struct zw_bound_sge sges[ZW_MAX_SGE];
	u8 num_sge;
	u8 status;

	/* The rest is the core's. */
	bool on_demand;		/* some of its memory is */
	u32 length;
};

struct zw_completion {
	u64 id;
	u32 length;
	u32 invalidated_key;
	u32 immediate;
	u32 source_qp;
	u32 error;		/* enum zw_error */
	u8 op;
	u8 status;
	u8 flags;		/* of a receive: ZW_WORK_* */
};

#endif
