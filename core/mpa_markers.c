// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "crc32c.h"
#include "mpa_markers.h"

/* Finds a byte for the host, and cuts *@len to what lies before the next marker. */
static u32 locate(const struct zw_marked *frame, u32 offset, u32 *len)
{
	u32 distance = zw_with_markers(frame->position, offset);

	*len = zw_min(*len, zw_to_marker(frame->position + distance));
	return frame->at + distance;
}

void zw_marked_read(struct zw_qp *qp, const struct zw_marked *frame, u32 offset,
		    u8 *to, u32 len)
{
	while (len) {
		u32 piece = len;
		u32 at = locate(frame, offset, &piece);

		zw_host_rx_read(qp, at, to, piece);
		offset += piece;
		to += piece;
		len -= piece;
	}
}

bool zw_marked_find(struct zw_qp *qp, struct zw_marked *frame, u32 available)
{
	u32 size, copied;

	if (available <= zw_with_markers(frame->position, ZW_LENGTH_SIZE - 1))
		return false;
	zw_marked_read(qp, frame, 0, frame->raw, ZW_LENGTH_SIZE);
	size = zw_frame_size(frame->raw);
	frame->size = zw_with_markers(frame->position, size - 1) + 1;
	if (available < frame->size)
		return false;
	copied = zw_min(size, ZW_HEADER_MAX);
	zw_marked_read(qp, frame, ZW_LENGTH_SIZE, frame->raw + ZW_LENGTH_SIZE,
		       copied - ZW_LENGTH_SIZE);
	frame->valid = zw_header_decode(&frame->header, frame->raw, copied);
	return true;
}

u32 zw_marked_verify(struct zw_qp *qp, const struct zw_marked *frame)
{
	u32 distance, summed = frame->size - ZW_CRC_SIZE;
	u8 field[ZW_CRC_SIZE];

	if (qp->negotiated.crc) {
		zw_host_rx_read(qp, frame->at + summed, field, sizeof(field));
		if (zw_get_le32(field) !=
		    ~zw_host_rx_crc(qp, frame->at, summed, ZW_CRC_SEED))
			return ZW_ERR_CRC;
	}
	for (distance = zw_to_marker(frame->position); distance < summed;
	     distance += ZW_MARKER_PERIOD) {
		u32 pointer;

		zw_host_rx_read(qp, frame->at + distance, field, sizeof(field));
		pointer = zw_marker_decode(field);
		/* The RFC can be read as counting a marker that leads the frame. */
		if (pointer != (zw_marker_pointer(frame->position, distance) & 0xffff) &&
		    pointer != (distance & 0xffff))
			return ZW_ERR_MARKER;
	}
	return ZW_NO_ERROR;
}

bool zw_marked_place(struct zw_qp *qp, const struct zw_marked *frame,
		     struct zw_cursor *sink, u32 len)
{
	u32 offset = zw_header_size(frame->header.control);

	while (len) {
		u32 piece = len;
		u32 at = locate(frame, offset, &piece);
		u64 addr;

		piece = zw_cursor_next(sink, piece, &addr);
		if (!zw_host_rx_place(qp, at, sink->sge->mr, addr, piece))
			return false;
		offset += piece;
		len -= piece;
	}
	return true;
}
