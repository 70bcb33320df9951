// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A program may change the source of a request while it is sent. A zero-copy frame is
 * summed before it leaves, and then comes with a wrong sum. The receiver places none
 * of it, and drops every request until the sender has gone back and sends a copy.
 *
 * Nothing in the bad frame is believed: the sender is told where it began, and how
 * much of its message had come before. The repeat shows whether it was damaged.
 */
#include "crc32c.h"
#include "internal.h"

/* A source that has changed is likely to again. For each byte lost, so many are copied. */
#define COPY_FACTOR	8

bool zw_repeat_ask(struct zw_qp *qp, u32 field)
{
	const struct zw_header *header = &qp->rx.header;
	struct zw_repeat *repeat = &qp->ext.repeat;

	if (!zw_repeat_is_agreed(qp) || !zw_rx_is_zc(qp) ||
	    !zw_is_write_or_send(header->opcode) || repeat->state == ZW_REPEAT_NEXT ||
	    zw_rdmap_check(qp, header))
		return false;
	if (zw_ext_discards(qp))
		return true;
	/* No small message is zero-copy, so that bit is the damage. */
	if ((header->control & ZW_DDP_LAST) && qp->rx.taken + header->length < ZW_ZC_MIN)
		return false;
	memcpy(repeat->header, qp->rx.raw, sizeof(repeat->header));
	repeat->field = field;
	repeat->position = qp->rx.position;
	repeat->offset = qp->rx.taken;
	repeat->state = ZW_REPEAT_ASKED;
	zw_ext_ask_repeat(qp);
	return true;
}

bool zw_repeat_check(struct zw_qp *qp, u32 at)
{
	struct zw_repeat *repeat = &qp->ext.repeat;
	u8 header[ZW_HEADER_MAX];
	u32 size, crc;

	if (!zw_is_request(qp->rx.header.opcode))
		return true;
	repeat->state = ZW_REPEAT_NONE;
	size = zw_header_size(qp->rx.header.control);
	memcpy(header, qp->rx.raw, size);
	header[ZW_LENGTH_SIZE] |= ZW_DDP_ZC;
	/* With a damaged length, what was dropped behind it may not have been frames. */
	if (memcmp(header, repeat->header, size))
		return false;

	/* If this is what was summed the first time, the source has not changed. */
	crc = zw_host_crc32c(ZW_CRC_SEED, header, size);
	crc = zw_host_rx_crc(qp, at + size, zw_frame_size(header) - size - ZW_CRC_SIZE, crc);
	zw_host_count(qp, ~crc == repeat->field ? ZW_CRC_ERRORS : ZW_RX_CHANGED_FRAMES, 1);
	return true;
}

bool zw_repeat_answer(struct zw_qp *qp, u64 position, u32 offset)
{
	if (!zw_repeat_is_agreed(qp) || !zw_sq_rewind_to_frame(qp, position, offset))
		return false;
	qp->ext.copy_bytes = COPY_FACTOR * (qp->tx.position - position);
	return true;
}
