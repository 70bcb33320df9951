/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The Terminate message (RFC 5040, 4.8), and what its codes mean to verbs. */
#ifndef ZW_CORE_RDMAP_TERMINATE_H
#define ZW_CORE_RDMAP_TERMINATE_H

#include "mr.h"
#include "wire.h"

/* The low 16 bits are layer, type and code, as on the wire. */
enum zw_error {
	ZW_NO_ERROR = 0,

	ZW_ERR_LOCAL = 0x10000,
	ZW_ERR_NOT_AGREED = 0x10001,	/* a local error may have any code */
	ZW_ERR_SOURCE_STAG = 0x10100,
	ZW_ERR_SOURCE_BOUNDS = 0x10101,
	ZW_ERR_ACCESS = 0x10102,
	ZW_ERR_SOURCE_PD = 0x10103,
	ZW_ERR_SOURCE_WRAP = 0x10104,
	ZW_ERR_RDMAP_VERSION = 0x10205,
	ZW_ERR_OPCODE = 0x10206,
	ZW_ERR_MISALIGNED = 0x10207,
	ZW_ERR_CANNOT_INVALIDATE = 0x10209,
	ZW_ERR_MALFORMED = 0x102ff,

	ZW_ERR_SINK_STAG = 0x11100,
	ZW_ERR_SINK_BOUNDS = 0x11101,
	ZW_ERR_SINK_PD = 0x11102,
	ZW_ERR_SINK_WRAP = 0x11103,
	ZW_ERR_TAGGED_VERSION = 0x11104,
	ZW_ERR_QUEUE = 0x11201,
	ZW_ERR_NO_BUFFER = 0x11202,
	ZW_ERR_MSN = 0x11203,
	ZW_ERR_MESSAGE_OFFSET = 0x11204,
	ZW_ERR_TOO_LONG = 0x11205,
	ZW_ERR_UNTAGGED_VERSION = 0x11206,

	ZW_ERR_CRC = 0x12002,
	ZW_ERR_MARKER = 0x12003,
	ZW_ERR_INSUFFICIENT_IRD = 0x12006,
	ZW_ERR_NO_RTR = 0x12007,
};

static inline u8 zw_error_layer(u32 error)
{
	return error >> 12 & 0xf;
}

static inline u8 zw_error_type(u32 error)
{
	return error >> 8 & 0xf;
}

#define ZW_TERMINATE_MAX (4 + ZW_HEADER_MAX + ZW_READ_REQUEST_SIZE)

/*
 * Writes a Terminate's payload and returns its size. @header is the offending
 * frame from its length field on, @read its Read Request; either may be NULL.
 */
u32 zw_terminate_encode(u8 *to, u32 error, const u8 *header, const u8 *read);
/* Returns the error; @header is valid if *@has_header is set. */
u32 zw_terminate_decode(const u8 *from, u32 len, struct zw_header *header,
			bool *has_header);

/* For the target of a Write, and for the source of a Read. */
u32 zw_sink_error(enum zw_access verdict);
u32 zw_source_error(enum zw_access verdict);

bool zw_error_is_access(u32 error);
/* The enum zw_status of the request that the peer answered with @error. */
u8 zw_error_status(u32 error);

#endif
