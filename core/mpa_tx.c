// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Cuts messages into frames.
 *
 * Towards a plain peer, or with markers, no frame crosses the end of a TCP segment.
 * A batch starts a segment, its frames fill segments exactly, and it ends where the
 * next frame would not fit. Segmentation offload then keeps them aligned.
 */
#include "crc32c.h"
#include "internal.h"
#include "mpa_markers.h"

/* Between zwarp ends: whole pages, so that frames do not split them. */
#define LARGE_PAYLOAD	61440
/* Smaller zero-copy frames would be nearly all fragment overhead. */
#define ZC_PAYLOAD_MIN 4096
/* Not worth a frame of its own to fill a segment with. */
#define FILL_MIN	64

#define FRAMING		(ZW_LENGTH_SIZE + ZW_CRC_SIZE)
#define SEGMENT_MIN	((ZW_ULPDU_MIN + FRAMING + 3) & ~3U)

u32 zw_tx_frame_size(struct zw_qp *qp)
{
	u32 segment;

	if (!zw_tx_is_aligned(qp))
		return LARGE_PAYLOAD + ZW_UNTAGGED_SIZE + FRAMING;
	segment = zw_min(zw_host_tx_mss(qp), ZW_ULPDU_MAX + FRAMING) & ~3U;
	return segment < SEGMENT_MIN ? SEGMENT_MIN : segment;
}

void zw_frame_new_batch(struct zw_qp *qp)
{
	if (!zw_tx_is_aligned(qp))
		return;
	qp->tx.segment = zw_tx_frame_size(qp);
	qp->tx.room = qp->tx.segment;
}

bool zw_frame_can_zc(struct zw_qp *qp, u32 length)
{
	if (length < ZW_ZC_MIN || qp->negotiated.markers_out)
		return false;
	/* The program may change the source after it has been summed. */
	if (qp->negotiated.crc && !zw_repeat_is_agreed(qp))
		return false;
	if (!qp->ext.on &&
	    qp->tx.segment < ZC_PAYLOAD_MIN + ZW_TAGGED_SIZE + FRAMING)
		return false;
	return zw_host_tx_can_zc(qp);
}

/* What the next @len bytes of the stream have for frames. */
static u32 usable(const struct zw_qp *qp, u32 len)
{
	return qp->negotiated.markers_out ? zw_without_markers(qp->tx.position, len) : len;
}

/* Sets the payload length; returns false if the batch has to end here. */
static bool size_frame(const struct zw_qp *qp, struct zw_header *header,
		       u32 left)
{
	u32 overhead = zw_header_size(header->control) + ZW_CRC_SIZE;
	u32 room = usable(qp, qp->tx.room);

	if (!zw_tx_is_aligned(qp)) {
		header->length = zw_min(left, LARGE_PAYLOAD);
		return true;
	}
	if (left + overhead > room && (left + overhead <= usable(qp, qp->tx.segment) ||
				       room < overhead + FILL_MIN))
		return false;
	header->length = zw_min(left, room - overhead);
	return true;
}

/* A frame on its way into the batch. */
struct pen {
	struct zw_qp *qp;
	u32 size;		/* so far */
	u32 sum;
	u32 *crc;		/* the sum, or NULL with CRC off */
};

/* Puts a marker if one is due, and cuts @len to what may come before the next. */
static u32 make_way(struct pen *pen, u32 len)
{
	u64 start = pen->qp->tx.position;
	u8 marker[ZW_MARKER_SIZE];

	if (!pen->qp->negotiated.markers_out)
		return len;
	if (!zw_to_marker(start + pen->size)) {
		zw_put32(marker, zw_marker_pointer(start, pen->size));
		zw_host_tx_bytes(pen->qp, marker, sizeof(marker), pen->crc);
		pen->size += sizeof(marker);
	}
	return zw_min(len, zw_to_marker(start + pen->size));
}

static void put_bytes(struct pen *pen, const u8 *bytes, u32 len)
{
	while (len) {
		u32 piece = make_way(pen, len);

		zw_host_tx_bytes(pen->qp, bytes, piece, pen->crc);
		pen->size += piece;
		bytes += piece;
		len -= piece;
	}
}

static void put_payload(struct pen *pen, const struct zw_message *message, u32 len)
{
	struct zw_cursor cursor = { message->sges, message->sent };

	if (len && !message->sges) {
		put_bytes(pen, message->bytes + message->sent, len);
		return;
	}
	while (len) {
		u64 addr;
		u32 piece = zw_cursor_next(&cursor, make_way(pen, len), &addr);

		zw_host_tx_mr(pen->qp, cursor.sge->mr, addr, piece, pen->crc);
		pen->size += piece;
		len -= piece;
	}
}

/* Returns the size of the frame, or 0 if the host had no room for it. */
static u32 put_frame(struct zw_qp *qp, const struct zw_message *message,
		     const struct zw_header *header)
{
	u32 pad = zw_trailer_size(header->length) - ZW_CRC_SIZE;
	u8 trailer[ZW_TRAILER_MAX] = { 0 };
	u8 raw[ZW_HEADER_MAX];
	u32 size = zw_header_encode(header, raw);
	struct pen pen = { qp, 0, ZW_CRC_SEED, qp->negotiated.crc ? &pen.sum : NULL };

	/* A marker may fall inside the header or behind the pad. */
	if (qp->negotiated.markers_out) {
		if (!zw_host_tx_begin(qp, raw, 0, false))
			return 0;
		put_bytes(&pen, raw, size);
		put_payload(&pen, message, header->length);
		put_bytes(&pen, trailer, pad);
		make_way(&pen, 0);
		pad = 0;
	} else {
		if (!zw_host_tx_begin(qp, raw, size, message->zc))
			return 0;
		if (pen.crc)
			pen.sum = zw_host_crc32c(pen.sum, raw, size);
		pen.size = size;
		put_payload(&pen, message, header->length);
	}
	if (pen.crc)
		zw_put_le32(trailer + pad, ~zw_host_crc32c(pen.sum, trailer, pad));
	if (!zw_host_tx_end(qp, trailer, pad + ZW_CRC_SIZE))
		return 0;
	return pen.size + pad + ZW_CRC_SIZE;
}

static bool carries_data(u8 opcode)
{
	return zw_is_write_or_send(opcode) || opcode == ZW_READ_RESPONSE;
}

bool zw_frame_put(struct zw_qp *qp, struct zw_message *message)
{
	struct zw_header header = message->header;
	u32 left = message->length - message->sent;
	struct zw_tx *tx = &qp->tx;
	u32 size;

	if (!size_frame(qp, &header, left))
		return false;
	header.offset += message->sent;
	if (header.length == left)
		header.control |= ZW_DDP_LAST;
	if (qp->ext.on && header.length == left && message->ack_req)
		header.control |= ZW_DDP_ACK_REQ;
	if (qp->ext.on && message->zc)
		header.control |= ZW_DDP_ZC;

	size = put_frame(qp, message, &header);
	if (!size)
		return false;

	message->sent += header.length;
	tx->position += size;
	if (message->zc && !qp->setup.tcp_copies)
		tx->last_zc = tx->position;
	else if (carries_data(header.opcode))
		zw_host_count(qp, ZW_TX_COPIED_BYTES, header.length);
	if (zw_tx_is_aligned(qp))
		tx->room = size == tx->room ? tx->segment : tx->room - size;
	return true;
}
