/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* How long things are waited for, which programs must find the same on every host. */
#ifndef ZW_CORE_WAITS_H
#define ZW_CORE_WAITS_H

#include "qp.h"

/* These are in milliseconds. */

/* How long start-up may take, the other program's decision included. */
#define ZW_STARTUP_TIME		30000
/* Connections that have yet to send their request; as many more wait in TCP. */
#define ZW_MAX_PENDING		1024
/* How long such a one may hold up later ones from its host, or keep its place. */
#define ZW_TURN_TIME		250
/* How long an abrupt close, or an exit, waits for the last ack to get through. */
#define ZW_ACK_TIME		750
/* How long after connecting a QP's end waits for zw_qp_has_early_requests() to pass. */
#define ZW_FIRST_SEND_TIME	1000
/* How long a closed stream is kept for the peer to read the rest. */
#define ZW_LINGER_TIME		30000

/*
 * How long after its port went down a device cuts rdma_cm's connections off. TCP rides out
 * a short loss of carrier, if the interface is still @up.
 */
static inline u32 zw_outage_time(bool up)
{
	return up ? 2000 : 0;
}

/*
 * rdma_cm reports a connection before its stream can carry requests, which an adapter would
 * send at once. So a program's call that ends such a QP first lets them leave.
 */
static inline bool zw_qp_has_early_requests(struct zw_qp *qp)
{
	if (qp->state == ZW_IDLE)
		return qp->attr.qp_state == ZW_QPS_RTS && zw_sq_head(qp);
	return qp->state == ZW_RUNNING && !zw_tx_is_open(qp) && zw_sq_head(qp);
}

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
 * A fault may take any time, unless the peer has closed behind the frame that waits for it.
 * Then the host calls this, which returns as the above.
 */
u64 zw_qp_limit_fault(struct zw_qp *qp, u64 now);

static inline bool zw_qp_may_prompt_ack(const struct zw_qp *qp)
{
	return !qp->ext.on && qp->state == ZW_RUNNING && qp->tx.awaited > qp->tx.confirmed;
}

/*
 * A software peer's TCP may delay its acknowledgement of a lone segment for 40 ms, and
 * with it our completion, but answers a second one at once. So an empty Write follows a
 * signaled request that stays unconfirmed. After confirming and sending, returns when to
 * ask again, or 0 if the host is to send once more.
 */
u64 zw_qp_prompt_ack(struct zw_qp *qp, u64 now);

/*
 * An adapter's last completions come well before the peer's disconnect, but ours may come
 * with it. A program that destroys its QP on that event, as libfabric does, would lose them.
 * After zw_qp_enter_error() or zw_qp_leave_cm(), returns when to ask again, or 0 if the
 * event is due.
 */
u64 zw_qp_disconnect_due(struct zw_qp *qp, u64 now);

#endif
