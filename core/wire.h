/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The layout of frames: MPA (RFC 5044), DDP (5041) and RDMAP (5040, 7306). */
#ifndef ZW_CORE_WIRE_H
#define ZW_CORE_WIRE_H

#include "bytes.h"

#define ZW_LENGTH_SIZE		2
#define ZW_CRC_SIZE		4
#define ZW_TAGGED_SIZE		14
#define ZW_UNTAGGED_SIZE	18
#define ZW_HEADER_MAX		(ZW_LENGTH_SIZE + ZW_UNTAGGED_SIZE)
#define ZW_TRAILER_MAX		(3 + ZW_CRC_SIZE)
#define ZW_ULPDU_MIN		128
#define ZW_ULPDU_MAX		64768
#define ZW_READ_REQUEST_SIZE	28
#define ZW_IMMEDIATE_SIZE	8
#define ZW_ATOMIC_REQUEST_SIZE	52
#define ZW_ATOMIC_RESPONSE_SIZE	12

/* DDP's control byte */
#define ZW_DDP_TAGGED		0x80
#define ZW_DDP_LAST		0x40
#define ZW_DDP_ACK_REQ		0x20	/* extension: answer with an ack */
#define ZW_DDP_ZC		0x10	/* extension: may change or be poisoned in flight */
#define ZW_DDP_IMMEDIATE	0x08	/* extension: a Send's stag is immediate data */
#define ZW_DDP_ATOMIC		0x08	/* extension: a Write is an Atomic Write */
#define ZW_DDP_LONE		0x04	/* extension: no request follows before its ack */
#define ZW_DDP_VERSION_MASK	0x03
#define ZW_DDP_VERSION		1
#define ZW_DDP_POISON		0xff

#define ZW_RDMAP_VERSION	1

enum zw_opcode {
	ZW_WRITE = 0x0,
	ZW_READ_REQUEST = 0x1,
	ZW_READ_RESPONSE = 0x2,
	ZW_SEND = 0x3,
	ZW_SEND_INV = 0x4,
	ZW_SEND_SE = 0x5,
	ZW_SEND_SE_INV = 0x6,
	ZW_TERMINATE = 0x7,
	ZW_IMMEDIATE = 0x8,
	ZW_IMMEDIATE_SE = 0x9,
	ZW_ATOMIC_REQUEST = 0xa,
	ZW_ATOMIC_RESPONSE = 0xb,
	ZW_EXTENSION = 0xf,	/* for experiments, by RFC 6580 */
};

enum zw_queue {
	ZW_QUEUE_SEND = 0,
	ZW_QUEUE_READ = 1,
	ZW_QUEUE_TERMINATE = 2,
	ZW_QUEUE_ATOMIC = 3,
	ZW_QUEUE_EXTENSION = 0x7a77,
};

/* A frame's length field with its DDP and RDMAP headers. */
struct zw_header {
	u64 offset;		/* tagged or message offset */
	u32 stag;		/* the target, or the key to invalidate */
	u32 queue;
	u32 msn;
	u16 length;		/* of the payload alone */
	u8 control;		/* ZW_DDP_*; encoding adds the version */
	u8 opcode;
	u8 rdmap_version;	/* as received */
};

struct zw_read_request {
	u64 sink_offset;
	u64 source_offset;
	u32 sink_stag;
	u32 source_stag;
	u32 length;
};

enum zw_atomic_code {
	ZW_FETCH_ADD = 0,
	ZW_COMPARE_SWAP = 2,
};

struct zw_atomic {
	u64 offset;
	u64 data, mask;		/* to add or swap */
	u64 compare, compare_mask;
	u32 id;
	u32 stag;
	u8 code;
};

/* What a word that held @old is to hold. */
u64 zw_atomic_apply(const struct zw_atomic *atomic, u64 old);

/* With the length field. */
static inline u32 zw_header_size(u8 control)
{
	return ZW_LENGTH_SIZE +
	       (control & ZW_DDP_TAGGED ? ZW_TAGGED_SIZE : ZW_UNTAGGED_SIZE);
}

/* Pad and CRC. Both kinds of header are a multiple of four bytes. */
static inline u32 zw_trailer_size(u32 payload)
{
	return (-payload & 3) + ZW_CRC_SIZE;
}

/* The whole frame that starts with this length field. */
static inline u32 zw_frame_size(const u8 *frame)
{
	u32 size = ZW_LENGTH_SIZE + zw_get16(frame);

	return size + zw_trailer_size(size);
}

/*
 * Poisoning a zero-copy frame tells the receiver that its payload may have changed.
 * Only one byte of the header is touched, so that a header caught half-way
 * cannot point somewhere else.
 */
static inline void zw_poison_header(u8 *header)
{
	header[ZW_LENGTH_SIZE] = ZW_DDP_POISON;
}

static inline void zw_poison_trailer(u8 *end)
{
	end[-1] ^= 0xff;
}

/* Returns the number of bytes written, at most ZW_HEADER_MAX. */
u32 zw_header_encode(const struct zw_header *header, u8 *to);
/* Returns false if the @len bytes or the length field are too short. */
bool zw_header_decode(struct zw_header *header, const u8 *from, u32 len);
void zw_read_request_encode(const struct zw_read_request *read, u8 *to);
void zw_read_request_decode(struct zw_read_request *read, const u8 *from);
void zw_atomic_encode(const struct zw_atomic *atomic, u8 *to);
void zw_atomic_decode(struct zw_atomic *atomic, const u8 *from);

#endif
