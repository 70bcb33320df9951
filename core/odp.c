// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * On-demand paging. Nothing holds the pages of such a region, so the core asks the host before
 * each frame. While pages are absent, that direction of the stream waits, and the host brings
 * them in where a fault that blocks harms nobody. Payload is always copied.
 *
 * Only a fault can tell a hole from a page that is merely absent, and its verdict counts only
 * for the access that asked for it.
 */
#include "internal.h"

/* So that a long message leaves while the rest of it is still absent. */
#define AHEAD_MAX	(1U << 20)

static void end_fault(struct zw_qp *qp, bool write)
{
	if (!qp->faults[write].begun)
		return;
	qp->faults[write].begun = false;
	zw_host_fault_end(qp, write);
}

void zw_faults_end(struct zw_qp *qp)
{
	end_fault(qp, false);
	end_fault(qp, true);
}

static enum zw_presence fault(struct zw_qp *qp, const struct zw_bound_sge *sge, u64 addr,
			      u32 len, u32 ahead, bool write)
{
	struct zw_fault *own = &qp->faults[write];
	enum zw_fault_status status = ZW_FAULT_OVER;

	if (own->begun && own->key == sge->key && own->addr == addr)
		status = zw_host_fault_status(qp, write);
	if (status == ZW_FAULT_PENDING)
		return ZW_ABSENT;
	end_fault(qp, write);
	/* After an RNR NAK, a shorter access may come first that the hole lies behind. */
	if (status == ZW_FAULT_FAILED && len >= own->len)
		return ZW_HOLE;

	*own = (struct zw_fault) { .addr = addr, .len = len, .key = sge->key, .begun = true };
	zw_host_count(qp, ZW_PAGE_FAULTS, 1);
	zw_host_fault_begin(qp, sge->mr, addr, len, zw_min(ahead, AHEAD_MAX), write);
	return ZW_ABSENT;
}

enum zw_presence zw_page_in(struct zw_qp *qp, struct zw_cursor cursor, u32 len, u32 total,
			    bool write)
{
	while (len) {
		u64 addr;
		u32 piece = zw_cursor_next(&cursor, len, &addr);
		const struct zw_bound_sge *sge = cursor.sge;

		len -= piece;
		total -= piece;
		if (!sge->mr->on_demand || zw_host_mr_is_present(qp, sge->mr, addr, piece, write))
			continue;
		/* The access will say so itself. */
		if (zw_sges_have_ended(sge, 1))
			break;
		total = zw_min(total, sge->length - cursor.offset);
		return fault(qp, sge, addr, piece, total, write);
	}
	end_fault(qp, write);
	return ZW_PRESENT;
}

enum zw_presence zw_rx_page_in(struct zw_qp *qp, struct zw_cursor sink, u32 len, u32 total)
{
	enum zw_presence presence = zw_page_in(qp, sink, len, total, true);

	qp->rx.faulting = presence == ZW_ABSENT;
	return presence;
}
