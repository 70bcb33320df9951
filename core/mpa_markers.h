/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A whole frame among the bytes on offer, in a stream with markers. */
#ifndef ZW_CORE_MARKED_H
#define ZW_CORE_MARKED_H

#include "marker.h"
#include "qp.h"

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

/* early.c: whether this frame, whose turn has come, was placed before. */
bool zw_early_was_placed(struct zw_qp *qp, const struct zw_marked *frame);

#endif
