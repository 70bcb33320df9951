/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Where MPA's markers fall (RFC 5044, 4.3). @position counts markers too. */
#ifndef ZW_CORE_MARKER_H
#define ZW_CORE_MARKER_H

#include "bytes.h"

#define ZW_MARKER_SIZE		4
#define ZW_MARKER_PERIOD	512
#define ZW_MARKER_GAP		(ZW_MARKER_PERIOD - ZW_MARKER_SIZE)

/* Bytes from @position to the next marker; 0 if one is there. */
static inline u32 zw_to_marker(u64 position)
{
	return (u32)-position % ZW_MARKER_PERIOD;
}

/* How many of the @len bytes from @position are not markers. */
static inline u32 zw_without_markers(u64 position, u32 len)
{
	u32 markers = (len + ZW_MARKER_PERIOD - 1 - zw_to_marker(position)) /
		      ZW_MARKER_PERIOD;

	return len - markers * ZW_MARKER_SIZE;
}

/* How far from the start of the frame at @position its byte @offset lies. */
static inline u32 zw_with_markers(u64 position, u32 offset)
{
	u32 first = zw_to_marker(position);

	if (offset < first)
		return offset;
	return offset + ZW_MARKER_SIZE * (1 + (offset - first) / ZW_MARKER_GAP);
}

/* What the marker @distance into the frame at @position holds. */
static inline u32 zw_marker_pointer(u64 position, u32 distance)
{
	return distance ? distance - zw_with_markers(position, 0) : 0;
}

/* Reads that back. Its two lowest bits are reserved. */
static inline u32 zw_marker_decode(const u8 *marker)
{
	return zw_get16(marker + 2) & ~3U;
}

#endif
