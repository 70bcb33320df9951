// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "internal.h"
#include "waits.h"

/* How long a plain peer's Send waits for a receive, and a departed peer's frame for pages. */
#define STALL_TIME		(5000 * ZW_MSEC)
/* How long the news of a peer's disconnect waits for the program to poll. */
#define POLL_TIME		(250 * ZW_MSEC)
/* Over a round trip on a fast network, so that a peer which answers is not prompted. */
#define PROMPT_TIME		(ZW_MSEC / 10)
#define RNR_RETRY_FOR_EVER	7

/* In microseconds. The codes stand for 10, 20, 30, 40, 60, 80, 120 and so on; 0 follows 31. */
static u32 rnr_time(u32 code)
{
	code = code ? code : 32;
	return code == 1 ? 10 : (code % 2 ? 15U : 10U) << (code / 2);
}

static u64 wait_start(struct zw_wait *wait, u32 msn, u64 now)
{
	if (!wait->begun || wait->msn != msn)
		*wait = (struct zw_wait) { now, msn, true };
	return wait->since;
}

/* A stall needs a plain peer and an RNR NAK a zwarp one, so they can share qp->wait. */
u64 zw_qp_limit_waits(struct zw_qp *qp, u64 now)
{
	u32 retries = qp->attr.rnr_retry;
	u64 deadline = ZW_NEVER;

	/* The ack that ends a wait may lie behind that frame. */
	if (qp->rx.faulting)
		return ZW_NEVER;
	if (zw_rx_stalled(qp)) {
		deadline = wait_start(&qp->wait, qp->rq.msn, now) + STALL_TIME;
		if (now >= deadline)
			zw_qp_fail_frame(qp, ZW_ERR_NO_BUFFER, NULL);
	} else if (qp->ext.waiting && qp->setup.transport == ZW_RC &&
		   retries != RNR_RETRY_FOR_EVER) {
		deadline = wait_start(&qp->wait, qp->sq.send_msn, now) +
			   1000ULL * retries * rnr_time(qp->ext.peer_rnr_timer);
		if (now >= deadline)
			zw_sq_give_up(qp, ZW_RECEIVER_NOT_READY);
	}
	return now < deadline ? deadline : ZW_NEVER;
}

u64 zw_qp_limit_fault(struct zw_qp *qp, u64 now)
{
	if (!qp->rx.fault_deadline)
		qp->rx.fault_deadline = now + STALL_TIME;
	if (now < qp->rx.fault_deadline)
		return qp->rx.fault_deadline;
	zw_qp_lose(qp);
	return ZW_NEVER;
}

u64 zw_qp_prompt_ack(struct zw_qp *qp, u64 now)
{
	struct zw_tx *tx = &qp->tx;

	if (!tx->prompt_due)
		tx->prompt_due = now + PROMPT_TIME;
	if (now < tx->prompt_due)
		return tx->prompt_due;
	tx->prompt_owed = true;
	tx->awaited = 0;
	return 0;
}

u64 zw_qp_disconnect_due(struct zw_qp *qp, u64 now)
{
	u64 waited = now - qp->owed.flushed_at, pause = ZW_MSEC + waited / 4;

	if ((!qp->lost && qp->state != ZW_IDLE) || waited >= POLL_TIME ||
	    !(zw_host_cq_holds(qp, false, qp->owed.cq_end[0]) ||
	      zw_host_cq_holds(qp, true, qp->owed.cq_end[1])))
		return 0;
	return now + (pause < POLL_TIME - waited ? pause : POLL_TIME - waited);
}
