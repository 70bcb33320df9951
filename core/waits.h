/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* How long a Send waits for a receive, and the news of a disconnect for a poll. */
#ifndef ZW_CORE_WAITS_H
#define ZW_CORE_WAITS_H

#include "qp.h"

/* Whether the host is to call zw_qp_limit_waits(), which spares it reading the clock. */
static inline bool zw_qp_is_waiting(const struct zw_qp *qp)
{
	return qp->state == ZW_RUNNING && (qp->ext.waiting || zw_rx_stalled(qp));
}

/*
 * Between zw_rx_run() and zw_sq_retire(): fails a Send, ours or a plain peer's, whose time
 * is up. Returns when to call again at the latest, or ZW_NEVER.
 */
u64 zw_qp_limit_waits(struct zw_qp *qp, u64 now);

/*
 * An adapter's last completions come well before the peer's disconnect, but ours may come
 * with it. A program that destroys its QP on that event, as libfabric does, would lose them.
 * After zw_qp_enter_error(), returns when to ask again, or 0 if the event is due.
 */
u64 zw_qp_disconnect_due(struct zw_qp *qp, u64 now);

#endif
