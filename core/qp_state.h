/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A QP's state and attributes as verbs sees them, and its asynchronous events.
 *
 * On an iWARP port an RC QP is rdma_cm's, and only its connection takes it to RTS, until it
 * is given an address vector. All other QPs, XRC's among them, follow InfiniBand's rules.
 */
#ifndef ZW_CORE_QP_STATE_H
#define ZW_CORE_QP_STATE_H

#include "names.h"
#include "qp.h"

/* Numbered as verbs numbers them. */
enum zw_qp_attr_mask {
	ZW_QP_STATE = 1 << 0,
	ZW_QP_CUR_STATE = 1 << 1,
	ZW_QP_EN_SQD_ASYNC_NOTIFY = 1 << 2,
	ZW_QP_ACCESS_FLAGS = 1 << 3,
	ZW_QP_PKEY_INDEX = 1 << 4,
	ZW_QP_PORT = 1 << 5,
	ZW_QP_QKEY = 1 << 6,
	ZW_QP_AV = 1 << 7,
	ZW_QP_PATH_MTU = 1 << 8,
	ZW_QP_TIMEOUT = 1 << 9,
	ZW_QP_RETRY_CNT = 1 << 10,
	ZW_QP_RNR_RETRY = 1 << 11,
	ZW_QP_RQ_PSN = 1 << 12,
	ZW_QP_MAX_QP_RD_ATOMIC = 1 << 13,
	ZW_QP_ALT_PATH = 1 << 14,
	ZW_QP_MIN_RNR_TIMER = 1 << 15,
	ZW_QP_SQ_PSN = 1 << 16,
	ZW_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
	ZW_QP_PATH_MIG_STATE = 1 << 18,
	ZW_QP_CAP = 1 << 19,
	ZW_QP_DEST_QPN = 1 << 20,
	ZW_QP_RATE_LIMIT = 1 << 25,
};

/* Likewise, but for the first. */
enum zw_event {
	ZW_NO_EVENT = 0,
	ZW_EVENT_QP_FATAL = 1,
	ZW_EVENT_QP_REQ_ERR = 2,
	ZW_EVENT_QP_ACCESS_ERR = 3,
	ZW_EVENT_COMM_EST = 4,
	ZW_EVENT_SQ_DRAINED = 5,
	ZW_EVENT_LAST_WQE_REACHED = 16,
};

#define zw_copy_member(to, from, name) ((to)->name = (__typeof__((to)->name))(from)->name)

/* Between a struct zw_qp_attr and the host's ib_qp_attr or ibv_qp_attr, either way. */
#define zw_copy_qp_attr(to, from) do {			\
	zw_copy_member(to, from, qp_state);		\
	zw_copy_member(to, from, en_sqd_async_notify);	\
	zw_copy_member(to, from, sq_draining);		\
	zw_copy_member(to, from, qp_access_flags);	\
	zw_copy_member(to, from, pkey_index);		\
	zw_copy_member(to, from, port_num);		\
	zw_copy_member(to, from, qkey);			\
	zw_copy_member(to, from, path_mtu);		\
	zw_copy_member(to, from, dest_qp_num);		\
	zw_copy_member(to, from, timeout);		\
	zw_copy_member(to, from, retry_cnt);		\
	zw_copy_member(to, from, rnr_retry);		\
	zw_copy_member(to, from, min_rnr_timer);	\
	zw_copy_member(to, from, rq_psn);		\
	zw_copy_member(to, from, sq_psn);		\
	zw_copy_member(to, from, max_rd_atomic);	\
	zw_copy_member(to, from, max_dest_rd_atomic);	\
	zw_copy_member(to, from, rate_limit);		\
} while (0)

/* After zw_qp_init() and setup.xrc. As on other iWARP devices, a QP there starts in INIT. */
void zw_qp_init_state(struct zw_qp *qp, enum zw_transport type);

/* What the host does for a change, before it calls zw_qp_modify(). */
enum zw_move {
	ZW_MOVE_PLAIN,
	ZW_MOVE_RESET,		/* end the stream, and flush with no completions */
	ZW_MOVE_CONNECT,	/* keep the address vector, and begin a direct connection */
	ZW_MOVE_DISCONNECT,	/* end the stream gracefully */
	ZW_MOVE_ERROR,		/* end it abruptly */
};

/*
 * Returns an enum zw_move, or a negative errno and ZW_TEXT_SIZE bytes of @why. A @managed
 * QP belongs to an rdma_cm id.
 */
int zw_qp_check_modify(const struct zw_qp *qp, u32 qp_num, bool managed,
		       const struct zw_qp_attr *change, u32 mask, char *why);
void zw_qp_modify(struct zw_qp *qp, const struct zw_qp_attr *change, u32 mask);
void zw_qp_query(const struct zw_qp *qp, struct zw_qp_attr *attr);

/* Whether rdma_cm may give it a connection. */
static inline bool zw_qp_is_connectable(const struct zw_qp *qp)
{
	return qp->setup.transport == ZW_IWARP && qp->state == ZW_IDLE &&
	       (qp->attr.qp_state == ZW_QPS_INIT || qp->attr.qp_state == ZW_QPS_RTR);
}

/* In bytes a second, or ~0UL. @mbps is the address vector's static rate, if positive. */
unsigned long zw_qp_rate(const struct zw_qp *qp, int mbps);

/* Flushes a QP whose stream has ended, also when called again later. */
void zw_qp_enter_error(struct zw_qp *qp, u64 now);

/* After zw_qp_restart(), for a QP that has outlived a stream from rdma_cm. */
void zw_qp_leave_cm(struct zw_qp *qp, u64 now);

/* The event for the Terminate that ended the stream, if there was one. */
enum zw_event zw_qp_terminate_event(const struct zw_qp *qp);

/* After the QP has run: the event for the host to raise, if one is due. */
static inline enum zw_event zw_qp_take_event(struct zw_qp *qp)
{
	enum zw_event event = (enum zw_event)qp->owed.event;

	if (!event || (event == ZW_EVENT_COMM_EST && !qp->rx.heard) ||
	    (event == ZW_EVENT_SQ_DRAINED && !zw_sq_is_drained(qp)))
		return ZW_NO_EVENT;
	qp->owed.event = ZW_NO_EVENT;
	return event;
}

/* Whether what was posted before such a change has its last chance to leave. */
static inline bool zw_modify_stops_sending(u32 mask, u32 state)
{
	return (mask & ZW_QP_STATE) && (state > ZW_QPS_RTS || state == ZW_QPS_RESET);
}

#endif
