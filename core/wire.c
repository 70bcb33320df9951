// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "wire.h"

u32 zw_header_encode(const struct zw_header *header, u8 *to)
{
	u32 size = zw_header_size(header->control);

	zw_put16(to, size - ZW_LENGTH_SIZE + header->length);
	to[2] = header->control | ZW_DDP_VERSION;
	to[3] = ZW_RDMAP_VERSION << 6 | header->opcode;
	zw_put32(to + 4, header->stag);
	if (header->control & ZW_DDP_TAGGED) {
		zw_put64(to + 8, header->offset);
	} else {
		zw_put32(to + 8, header->queue);
		zw_put32(to + 12, header->msn);
		zw_put32(to + 16, header->offset);
	}
	return size;
}

bool zw_header_decode(struct zw_header *header, const u8 *from, u32 len)
{
	u32 size, total;

	if (len <= ZW_LENGTH_SIZE)
		return false;
	size = zw_header_size(from[2]);
	total = ZW_LENGTH_SIZE + zw_get16(from);
	if (len < size || total < size)
		return false;

	header->length = total - size;
	header->control = from[2];
	header->rdmap_version = from[3] >> 6;
	header->opcode = from[3] & 0x0f;
	header->stag = zw_get32(from + 4);
	if (header->control & ZW_DDP_TAGGED) {
		header->offset = zw_get64(from + 8);
		header->queue = 0;
		header->msn = 0;
	} else {
		header->queue = zw_get32(from + 8);
		header->msn = zw_get32(from + 12);
		header->offset = zw_get32(from + 16);
	}
	return true;
}

void zw_read_request_encode(const struct zw_read_request *read, u8 *to)
{
	zw_put32(to, read->sink_stag);
	zw_put64(to + 4, read->sink_offset);
	zw_put32(to + 12, read->length);
	zw_put32(to + 16, read->source_stag);
	zw_put64(to + 20, read->source_offset);
}

void zw_read_request_decode(struct zw_read_request *read, const u8 *from)
{
	read->sink_stag = zw_get32(from);
	read->sink_offset = zw_get64(from + 4);
	read->length = zw_get32(from + 12);
	read->source_stag = zw_get32(from + 16);
	read->source_offset = zw_get64(from + 20);
}

void zw_atomic_encode(const struct zw_atomic *atomic, u8 *to)
{
	zw_put32(to, atomic->code);
	zw_put32(to + 4, atomic->id);
	zw_put32(to + 8, atomic->stag);
	zw_put64(to + 12, atomic->offset);
	zw_put64(to + 20, atomic->data);
	zw_put64(to + 28, atomic->mask);
	zw_put64(to + 36, atomic->compare);
	zw_put64(to + 44, atomic->compare_mask);
}

void zw_atomic_decode(struct zw_atomic *atomic, const u8 *from)
{
	atomic->code = from[3] & 0x0f;
	atomic->id = zw_get32(from + 4);
	atomic->stag = zw_get32(from + 8);
	atomic->offset = zw_get64(from + 12);
	atomic->data = zw_get64(from + 20);
	atomic->mask = zw_get64(from + 28);
	atomic->compare = zw_get64(from + 36);
	atomic->compare_mask = zw_get64(from + 44);
}

u64 zw_atomic_apply(const struct zw_atomic *atomic, u64 old)
{
	u64 data = atomic->data, mask = atomic->mask;

	/* Here a bit of the mask is the top of a field, and passes on no carry. */
	if (atomic->code == ZW_FETCH_ADD)
		return ((old & ~mask) + (data & ~mask)) ^ ((old ^ data) & mask);
	if ((old ^ atomic->compare) & atomic->compare_mask)
		return old;
	return (old & ~mask) | (data & mask);
}
