// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "rdmap_terminate.h"
#include "work.h"

#define HAS_LENGTH	0x80
#define HAS_HEADER	0x40
#define HAS_READ	0x20
#define SWAPPED_FLAGS	0x07

u32 zw_terminate_encode(u8 *to, u32 error, const u8 *header, const u8 *read)
{
	u32 size = 4;

	zw_put32(to, error << 16);
	if (header) {
		u32 len = zw_header_size(header[ZW_LENGTH_SIZE]);

		to[2] |= HAS_LENGTH | HAS_HEADER;
		memcpy(to + size, header, len);
		size += len;
	}
	if (read) {
		to[2] |= HAS_READ;
		memcpy(to + size, read, ZW_READ_REQUEST_SIZE);
		size += ZW_READ_REQUEST_SIZE;
	}
	return size;
}

u32 zw_terminate_decode(const u8 *from, u32 len, struct zw_header *header,
			bool *has_header)
{
	u8 kind, flags;

	*has_header = false;
	if (len < 4)
		return ZW_ERR_MALFORMED;
	kind = from[0];
	flags = from[2];
	/* Little-endian siw reverses the flags, and swaps layer and type. */
	if (flags && !(flags & ~SWAPPED_FLAGS)) {
		kind = (u8)(kind << 4 | kind >> 4);
		flags = flags & 0x02 ? HAS_HEADER : 0;
	}
	if (flags & HAS_HEADER)
		*has_header = zw_header_decode(header, from + 4, len - 4);
	return ZW_ERR_LOCAL | kind << 8 | from[1];
}

u32 zw_sink_error(enum zw_access verdict)
{
	static const u32 errors[] = {
		[ZW_ACCESS_BAD_KEY] = ZW_ERR_SINK_STAG,
		[ZW_ACCESS_BAD_PD] = ZW_ERR_SINK_PD,
		/* DDP has no code for this. */
		[ZW_ACCESS_DENIED] = ZW_ERR_ACCESS,
		[ZW_ACCESS_NOT_ENABLED] = ZW_ERR_OPCODE,
		[ZW_ACCESS_WRAPS] = ZW_ERR_SINK_WRAP,
		[ZW_ACCESS_BAD_BOUNDS] = ZW_ERR_SINK_BOUNDS,
	};

	return errors[verdict];
}

u32 zw_source_error(enum zw_access verdict)
{
	static const u32 errors[] = {
		[ZW_ACCESS_BAD_KEY] = ZW_ERR_SOURCE_STAG,
		[ZW_ACCESS_BAD_PD] = ZW_ERR_SOURCE_PD,
		[ZW_ACCESS_DENIED] = ZW_ERR_ACCESS,
		[ZW_ACCESS_NOT_ENABLED] = ZW_ERR_OPCODE,
		[ZW_ACCESS_WRAPS] = ZW_ERR_SOURCE_WRAP,
		[ZW_ACCESS_BAD_BOUNDS] = ZW_ERR_SOURCE_BOUNDS,
	};

	return errors[verdict];
}

static bool same_type(u32 error, u32 other)
{
	return error >> 8 == other >> 8;
}

bool zw_error_is_access(u32 error)
{
	if (error == ZW_ERR_TAGGED_VERSION)
		return false;
	return error == ZW_ERR_CANNOT_INVALIDATE ||
	       same_type(error, ZW_ERR_SOURCE_STAG) ||
	       same_type(error, ZW_ERR_SINK_STAG);
}

u8 zw_error_status(u32 error)
{
	if (zw_error_is_access(error))
		return ZW_REMOTE_ACCESS_ERROR;
	if (error == ZW_ERR_NO_BUFFER)
		return ZW_RECEIVER_NOT_READY;
	if (error == ZW_ERR_OPCODE || error == ZW_ERR_MISALIGNED ||
	    same_type(error, ZW_ERR_TOO_LONG))
		return ZW_REMOTE_INVALID_REQUEST;
	return ZW_REMOTE_OPERATION_ERROR;
}
