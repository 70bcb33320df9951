/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Where MPA's markers fall (RFC 5044, 4.3). @position counts markers too. */
#ifndef ZW_CORE_MPA_MARKERS_H
#define ZW_CORE_MPA_MARKERS_H

#include "qp.h"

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

/* A whole frame among the bytes on offer, in a stream with markers. */
struct zw_marked {
	u64 position;
	u32 at;			/* for the host's input functions */
	u32 size;		/* markers included */
	struct zw_header header;
	bool valid;		/* whether there is a header */
	u8 raw[ZW_HEADER_MAX];
};

/* Given position and at, fills in the rest if the frame fits in @available. */
bool zw_marked_find(struct zw_qp *qp, struct zw_marked *frame, u32 available);
/* Checks the CRC and the markers, and returns an enum zw_error. */
u32 zw_marked_verify(struct zw_qp *qp, const struct zw_marked *frame);
/* @offset is from the length field, and leaves markers out. */
void zw_marked_read(struct zw_qp *qp, const struct zw_marked *frame, u32 offset,
		    u8 *to, u32 len);
/* Places the first @len bytes of the payload. */
bool zw_marked_place(struct zw_qp *qp, const struct zw_marked *frame,
		     struct zw_cursor *sink, u32 len);

/* ddp_out_of_order.c: whether this frame, whose turn has come, was placed before. */
bool zw_early_was_placed(struct zw_qp *qp, const struct zw_marked *frame);

#endif
