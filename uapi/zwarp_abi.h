/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Everything that the module and the provider share.
 *
 * Objects are made with the standard uverbs commands; the structures named
 * *_req and *_resp travel in their driver-specific part. The module refuses a
 * non-zero byte that it does not know, in a request or in a ring entry.
 */
#ifndef ZWARP_ABI_H
#define ZWARP_ABI_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* Any change in this file raises it. Module and provider must have the same. */
#define ZW_ABI_VERSION		5

/* Outside the kernel's enum rdma_driver_id, so that it can never clash. */
#define ZW_DRIVER_ID		0x7a77

#define ZW_MAX_SGE		16
#define ZW_MAX_INLINE		256

/* The same in every version. A module of another version answers EOPNOTSUPP. */
struct zw_context_req {
	__u32 abi_version;
	__u32 reserved;
};

struct zw_context_resp {
	__s32 doorbell_fd;	/* close-on-exec; the provider closes it */
	__u32 reserved;
};

/* On doorbell_fd, with a QP number as the argument: look at both its rings. */
#define ZW_DOORBELL_QP		_IO('z', 0x70)
/* The same, with an SRQ's number. */
#define ZW_DOORBELL_SRQ		_IO('z', 0x71)
/* The same, with the number in a CQ's busy_poll: do some of that QP's work. */
#define ZW_DOORBELL_BUSY_POLL	_IO('z', 0x72)

/*
 * Where to find a ring: map its block from the uverbs descriptor, shared and writable.
 * A process may have fewer mappings than a device has rings, so rings share blocks.
 * Once a ring is destroyed or resized, its place may go to another.
 */
struct zw_ring_info {
	__aligned_u64 block;		/* a number that the context never uses again */
	__aligned_u64 mmap_offset;
	__aligned_u64 mmap_length;
	__aligned_u64 start;		/* of the ring's header, in the block */
	__u32 entries;		/* a power of two; all can be in use at once */
	__u32 stride;		/* bytes from one entry to the next */
};

/*
 * Also answers a resize, during which the process must neither poll nor arm. The
 * new ring has the old one's indices, unread entries and arm bits.
 */
struct zw_cq_resp {
	struct zw_ring_info ring;
};

/* With an SRQ, and for an XRC initiator, recv is all zeros. An XRC target has no rings. */
struct zw_qp_resp {
	struct zw_ring_info send;
	struct zw_ring_info recv;
};

struct zw_srq_resp {
	struct zw_ring_info ring;
	__u32 number;
	__u32 reserved;
};

/*
 * A ring starts with this header, one cache line a word, and its entries follow
 * at once. Indices run freely and wrap at 2^32; index i is in slot
 * i & (entries - 1). The producer fills an entry and then stores tail with
 * release order; the consumer gives slots back through head in the same way.
 *
 * The process produces on work rings. After moving tail it issues a full
 * barrier and rings the doorbell if flags has ZW_RING_DOORBELL. So that its CQs
 * cannot overrun, it uses a slot again only once it has polled the completion.
 *
 * The module produces on completion rings. To ask for an event the process ORs
 * a ZW_ARM_* bit into arm atomically and issues a full barrier; the module
 * clears the word when it raises the event. The uverbs command REQ_NOTIFY_CQ has
 * it raise an event that was asked for at once.
 *
 * The process rings ZW_DOORBELL_BUSY_POLL if it finds busy_poll set when the CQ is empty,
 * or when it arms it. The module may keep work for that call, for a millisecond at most.
 */
struct zw_ring_header {
	__u32 tail;
	__u32 reserved0[15];
	__u32 head;
	__u32 moved_end;	/* of a CQ: its tail when the process last moved entries */
	__u32 reserved1[14];
	__u32 flags;		/* written by the module */
	__u32 dropped;		/* receives that were taken, and will have no completion */
	__u32 busy_poll;	/* of a CQ: 0, or one of its QPs that has work to do */
	__u32 reserved2[13];
	__u32 arm;
	__u32 reserved3[15];
};

#define ZW_RING_DOORBELL	(1U << 0)
/* The QP's state does not allow posting here. */
#define ZW_RING_CLOSED		(1U << 1)
/* A completion was lost for lack of room; no more will be added. */
#define ZW_RING_OVERRUN		(1U << 2)

#define ZW_ARM_SOLICITED	(1U << 0)
#define ZW_ARM_ANY		(1U << 1)

struct zw_sge {
	__aligned_u64 addr;
	__u32 length;
	__u32 lkey;
};

#define ZW_SEND_FENCE		(1U << 0)
#define ZW_SEND_SIGNALED	(1U << 1)
#define ZW_SEND_SOLICITED	(1U << 2)
#define ZW_SEND_INLINE		(1U << 3)

/* An address handle's content. The module keeps none, and checks it on use. */
struct zw_address {
	__u8 gid[16];
	__u8 source_index;	/* in the GID table */
	__u8 traffic_class;
	__u8 hop_limit;
	__u8 reserved;
};

/*
 * Followed by count struct zw_sge or, if inline, count bytes. Fields that an
 * opcode has no use for are zero.
 */
struct zw_send_entry {
	__aligned_u64 wr_id;
	__u8 opcode;		/* enum ib_uverbs_wr_opcode */
	__u8 flags;		/* ZW_SEND_* */
	__u16 count;
	__u32 srq_num;		/* on an XRC initiator */
	/* Of the target; or the key to invalidate, a window's key, or a Q_Key. */
	__u32 rkey;
	__be32 immediate;
	union {
		struct {
			__aligned_u64 addr;
			__aligned_u64 compare_add;
			__aligned_u64 swap;
		} remote;
		/* A length of 0 unbinds a window of type 1. */
		struct {
			__aligned_u64 addr;
			__aligned_u64 length;
			__u32 lkey;		/* of the region */
			__u8 access;		/* enum ib_uverbs_access_flags */
			__u8 key;		/* the low byte of the new key */
			__u16 reserved;
		} bind;
		struct {
			struct zw_address address;
			__u32 qp_num;
		} datagram;
	};
};

/* Followed by num_sge struct zw_sge. */
struct zw_recv_entry {
	__aligned_u64 wr_id;
	__u32 num_sge;
	__u32 reserved;
};

#define ZW_COMPLETION_GRH		(1U << 0)
#define ZW_COMPLETION_IMMEDIATE		(1U << 1)
#define ZW_COMPLETION_INVALIDATED	(1U << 3)

/* On RoCE v2, adapters name the GRH's form in a completion's service level. UCX goes by that. */
#define ZW_SL_SHIFT			24
#define ZW_SL_IPV4			2

/* status, opcode and flags are numbered as in libibverbs' struct ibv_wc. */
struct zw_completion_entry {
	__aligned_u64 wr_id;
	__u8 status;
	__u8 opcode;
	__u16 flags;
	__u32 length;
	__u32 qp_num;
	union {
		__u32 invalidated_rkey;
		__be32 immediate;
	};
	/* 0, or 0x10000 | the first two bytes of the Terminate behind an error */
	__u32 vendor_error;
	__u32 source_qp;	/* of a datagram, below its service level */
	union {
		/* CLOCK_MONOTONIC in nanoseconds, if the CQ was made to have it. */
		__aligned_u64 timestamp;
		__u16 kernel_vlan;	/* of a datagram; never in a process's ring */
	};
	union {
		struct {
			__u32 send_head;	/* of a request: the index behind it */
			__u32 srq_num;		/* of an XRC SRQ's receive, and otherwise 0 */
		};
		__aligned_u64 kernel_qp;	/* never in a process's ring */
	};
};

#endif
