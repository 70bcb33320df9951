// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Places frames that TCP holds behind a gap.
 *
 * Only the copy is done early, and only where the destination is certain. The frame
 * then comes by again in its turn, and is checked and delivered like any other; so
 * a fault found here is left for then.
 */
#include "internal.h"
#include "mpa_markers.h"

/* The first stretch that ends after @position, or early->count. */
static u32 stretch_after(const struct zw_early *early, u64 position)
{
	u32 index = 0;

	while (index < early->count && early->placed[index].end <= position)
		index++;
	return index;
}

static void erase(struct zw_early *early, u32 index, u32 count)
{
	early->count -= count;
	memmove(early->placed + index, early->placed + index + count,
		(early->count - index) * sizeof(*early->placed));
}

bool zw_early_was_placed(struct zw_qp *qp, const struct zw_marked *frame)
{
	struct zw_early *early = &qp->rx.early;

	if (!early->count)
		return false;
	erase(early, 0, stretch_after(early, frame->position));
	return early->count && early->placed[0].start <= frame->position &&
	       early->placed[0].end >= frame->position + frame->size;
}

/* Notes the frame, which comes before stretch @index. False if there is no room. */
static bool note(struct zw_early *early, u32 index, const struct zw_marked *frame)
{
	struct zw_stretch *next = early->placed + index;
	u64 end = frame->position + frame->size;
	bool after = index && next[-1].end == frame->position;
	bool before = index < early->count && next->start == end;

	if (after) {
		next[-1].end = before ? next->end : end;
		if (before)
			erase(early, index, 1);
	} else if (before) {
		next->start = frame->position;
	} else if (early->count < ZW_EARLY_STRETCHES) {
		memmove(next + 1, next, (early->count++ - index) * sizeof(*next));
		*next = (struct zw_stretch) { frame->position, end };
	} else {
		return false;
	}
	return true;
}

static bool fits(const struct zw_header *header, u32 length)
{
	return header->offset <= length && header->length <= length - header->offset;
}

/* Sets @sink, and for a Write binds @target, if the frame may be placed now. */
static bool find_sink(struct zw_qp *qp, const struct zw_header *header,
		      struct zw_bound_sge *target, struct zw_cursor *sink)
{
	const struct zw_request *read = zw_slot(&qp->sq, qp->sq.oldest_read);
	const struct zw_receive *receive = &qp->rq.receive;

	if (header->opcode == ZW_WRITE) {
		*target = (struct zw_bound_sge) { header->offset, header->length,
					     header->stag };
		*sink = (struct zw_cursor) { target, 0 };
		/* The gap may hold the Send that invalidates a window. */
		return !zw_is_atomic_write(qp, header) &&
		       zw_sge_bind(qp, target, ZW_REMOTE_WRITE) == ZW_ACCESS_OK &&
		       !(target->mr && (target->mr->revocable || target->mr->on_demand));
	}
	/* With more Reads than one, the gap may hold the end of the oldest. */
	if (header->opcode == ZW_READ_RESPONSE) {
		*sink = (struct zw_cursor) { read->sges, header->offset };
		return qp->sq.reads == 1 && read->op == ZW_OP_READ &&
		       header->stag == ZW_SINK_STAG && fits(header, read->length) &&
		       !zw_sges_are_on_demand(read->sges, read->num_sge);
	}
	*sink = (struct zw_cursor) { receive->sges, header->offset };
	return qp->rq.filling && header->msn == qp->rq.msn && !receive->on_demand &&
	       fits(header, receive->length);
}

/* Returns false if the frames behind this one are not worth looking at. */
static bool try_frame(struct zw_qp *qp, const struct zw_marked *frame, u32 index)
{
	const struct zw_header *header = &frame->header;
	struct zw_bound_sge target = { 0 };
	struct zw_cursor sink;
	bool sound = true;

	if (!frame->valid || zw_rdmap_check(qp, header))
		return false;
	/* These have nothing to place, and noting them keeps stretches whole. */
	if (zw_rdmap_is_control(header))
		return !zw_marked_verify(qp, frame) &&
		       header->opcode != ZW_TERMINATE &&
		       note(&qp->rx.early, index, frame);

	if (find_sink(qp, header, &target, &sink)) {
		sound = !zw_marked_verify(qp, frame) &&
			note(&qp->rx.early, index, frame);
		if (sound) {
			zw_marked_place(qp, frame, &sink, header->length);
			zw_host_count(qp, ZW_RX_PLACED_BYTES, header->length);
			zw_host_count(qp, ZW_RX_EARLY_PLACED_BYTES, header->length);
		}
	}
	zw_sge_release(&target);
	return sound;
}

/* The first frame that starts in [@at, @end) and has a marker there, or @end. */
static u32 find_start(struct zw_qp *qp, u32 at, u32 end)
{
	u32 marker = at + zw_to_marker(qp->rx.position + at);

	for (; marker + ZW_MARKER_SIZE <= end; marker += ZW_MARKER_PERIOD) {
		u8 field[ZW_MARKER_SIZE];
		u32 back;

		zw_host_rx_read(qp, marker, field, sizeof(field));
		back = zw_marker_decode(field);
		/* A length field right behind a marker makes that the frame's start. */
		if (back % ZW_MARKER_PERIOD == ZW_MARKER_GAP)
			back += ZW_MARKER_SIZE;
		if (back <= marker - at)
			return marker - back;
	}
	return end;
}

void zw_rx_early(struct zw_qp *qp, u32 at, u32 len)
{
	struct zw_early *early = &qp->rx.early;
	struct zw_marked frame;
	u32 end = at + len;

	/* On XRC, the gap may name another SRQ, and so another PD. */
	if (!qp->negotiated.early || !zw_rx_is_open(qp) || !qp->tx.opened ||
	    qp->ext.discarding || qp->sq.rtr_read || qp->setup.xrc)
		return;
	for (frame.at = find_start(qp, at, end); frame.at < end;
	     frame.at += frame.size) {
		const struct zw_stretch *next;
		u32 index, room = end - frame.at;

		frame.position = qp->rx.position + frame.at;
		index = stretch_after(early, frame.position);
		next = index < early->count ? early->placed + index : NULL;
		if (next && next->start <= frame.position) {
			frame.size = next->end - frame.position;
			continue;
		}
		if (next && next->start - frame.position < room)
			room = next->start - frame.position;
		if (!zw_marked_find(qp, &frame, room) || !try_frame(qp, &frame, index))
			return;
	}
}
