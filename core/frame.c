// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Cuts messages into frames.
 *
 * Towards a plain peer no frame crosses the end of a TCP segment. A batch starts
 * a segment, its frames fill segments exactly, and it ends where the next frame
 * would not fit. Segmentation offload then keeps them aligned.
 */
#include "crc32c.h"
#include "internal.h"

/* Between zwarp ends: whole pages, so that frames do not split them. */
#define LARGE_PAYLOAD	61440
/* Smaller lent frames would be nearly all fragment overhead. */
#define LEND_PAYLOAD_MIN 4096
/* Not worth a frame of its own to fill a segment with. */
#define FILL_MIN	64

#define FRAMING		(ZW_LENGTH_SIZE + ZW_CRC_SIZE)

void zw_frame_new_batch(struct zw_qp *qp)
{
	u32 segment;

	if (qp->ext.on)
		return;
	segment = zw_min(zw_host_tx_mss(qp), ZW_ULPDU_MAX + FRAMING) & ~3U;
	if (segment < ZW_ULPDU_MIN + FRAMING)
		segment = (ZW_ULPDU_MIN + FRAMING + 3) & ~3U;
	qp->tx.segment = segment;
	qp->tx.room = segment;
}

bool zw_frame_can_lend(struct zw_qp *qp, u32 length)
{
	if (length < ZW_LEND_MIN)
		return false;
	if (!qp->ext.on &&
	    qp->tx.segment < LEND_PAYLOAD_MIN + ZW_TAGGED_SIZE + FRAMING)
		return false;
	return zw_host_tx_can_lend(qp);
}

/* Sets the payload length; returns false if the batch has to end here. */
static bool size_frame(const struct zw_qp *qp, struct zw_header *header,
		       u32 left)
{
	const struct zw_tx *tx = &qp->tx;
	u32 overhead = zw_header_size(header->control) + ZW_CRC_SIZE;

	if (qp->ext.on || left + overhead <= tx->room) {
		header->length = qp->ext.on ? zw_min(left, LARGE_PAYLOAD) : left;
		return true;
	}
	if (left + overhead <= tx->segment || tx->room < overhead + FILL_MIN)
		return false;
	header->length = tx->room - overhead;
	return true;
}

static void put_payload(struct zw_qp *qp, const struct zw_message *message,
			u32 len, u32 *crc)
{
	struct zw_cursor cursor = { message->spans, message->sent };

	if (len && !message->spans) {
		zw_host_tx_bytes(qp, message->bytes + message->sent, len, crc);
		return;
	}
	while (len) {
		u64 addr;
		u32 piece = zw_cursor_next(&cursor, len, &addr);

		zw_host_tx_region(qp, cursor.span->region, addr, piece, crc);
		len -= piece;
	}
}

/* Returns the size of the frame, or 0 if the host had no room for it. */
static u32 put(struct zw_qp *qp, const struct zw_message *message,
	       const struct zw_header *header)
{
	u32 trailer_size = zw_trailer_size(header->length);
	u32 pad = trailer_size - ZW_CRC_SIZE;
	u8 trailer[ZW_TRAILER_MAX] = { 0 };
	u8 raw[ZW_HEADER_MAX];
	u32 size = zw_header_encode(header, raw);

	if (!zw_host_tx_begin(qp, raw, size, message->lend))
		return 0;
	if (qp->terms.crc) {
		u32 crc = zw_host_crc32c(ZW_CRC_SEED, raw, size);

		put_payload(qp, message, header->length, &crc);
		zw_put_le32(trailer + pad, ~zw_host_crc32c(crc, trailer, pad));
	} else {
		put_payload(qp, message, header->length, NULL);
	}
	if (!zw_host_tx_end(qp, trailer, trailer_size))
		return 0;
	return size + header->length + trailer_size;
}

static bool carries_data(u8 opcode)
{
	return opcode == ZW_WRITE || opcode == ZW_READ_RESPONSE ||
	       zw_is_send(opcode);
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
	if (qp->ext.on && header.length == left && message->confirm)
		header.control |= ZW_DDP_CONFIRM;
	if (qp->ext.on && message->lend)
		header.control |= ZW_DDP_LENT;

	size = put(qp, message, &header);
	if (!size)
		return false;

	message->sent += header.length;
	tx->position += size;
	if (message->lend)
		tx->last_lent = tx->position;
	else if (carries_data(header.opcode))
		zw_host_count(qp, ZW_TX_COPIED_BYTES, header.length);
	if (!qp->ext.on)
		tx->room = size == tx->room ? tx->segment : tx->room - size;
	return true;
}
