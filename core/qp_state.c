// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "direct.h"
#include "qp_state.h"
#include "rdmap_terminate.h"

#define PSN_MASK	0xffffff
#define MTU_4096	5

static const struct attribute {
	u32 mask;
	u32 offset;
	u32 least, most;
} attributes[] = {
	{ ZW_QP_ACCESS_FLAGS, offsetof(struct zw_qp_attr, qp_access_flags), 0, ~0U },
	{ ZW_QP_PKEY_INDEX, offsetof(struct zw_qp_attr, pkey_index), 0, 0 },
	{ ZW_QP_PORT, offsetof(struct zw_qp_attr, port_num), 1, 1 },
	{ ZW_QP_QKEY, offsetof(struct zw_qp_attr, qkey), 0, ~0U },
	{ ZW_QP_PATH_MTU, offsetof(struct zw_qp_attr, path_mtu), 1, MTU_4096 },
	{ ZW_QP_DEST_QPN, offsetof(struct zw_qp_attr, dest_qp_num), 0, ZW_MULTICAST_QP - 1 },
	{ ZW_QP_TIMEOUT, offsetof(struct zw_qp_attr, timeout), 0, 31 },
	{ ZW_QP_RETRY_CNT, offsetof(struct zw_qp_attr, retry_cnt), 0, 7 },
	{ ZW_QP_RNR_RETRY, offsetof(struct zw_qp_attr, rnr_retry), 0, 7 },
	{ ZW_QP_MIN_RNR_TIMER, offsetof(struct zw_qp_attr, min_rnr_timer), 0, 31 },
	{ ZW_QP_RQ_PSN, offsetof(struct zw_qp_attr, rq_psn), 0, ~0U },
	{ ZW_QP_SQ_PSN, offsetof(struct zw_qp_attr, sq_psn), 0, ~0U },
	{ ZW_QP_MAX_QP_RD_ATOMIC, offsetof(struct zw_qp_attr, max_rd_atomic), 0, ~0U },
	{ ZW_QP_MAX_DEST_RD_ATOMIC, offsetof(struct zw_qp_attr, max_dest_rd_atomic), 0, ~0U },
	{ ZW_QP_RATE_LIMIT, offsetof(struct zw_qp_attr, rate_limit), 0, ~0U },
	{ 0 }
};

#define BASICS		(ZW_QP_ACCESS_FLAGS | ZW_QP_QKEY | ZW_QP_PKEY_INDEX)
#define PATH		(ZW_QP_AV | ZW_QP_PATH_MTU | ZW_QP_DEST_QPN | ZW_QP_RQ_PSN)
#define REQUESTING	(ZW_QP_TIMEOUT | ZW_QP_RETRY_CNT | ZW_QP_RNR_RETRY | ZW_QP_MAX_QP_RD_ATOMIC)
#define RESPONDING	(ZW_QP_MAX_DEST_RD_ATOMIC | ZW_QP_MIN_RNR_TIMER)
#define TUNING		(ZW_QP_ACCESS_FLAGS | ZW_QP_QKEY | ZW_QP_PATH_MIG_STATE | \
			 ZW_QP_MIN_RNR_TIMER)

/* What InfiniBand asks for and allows with each move, of the attributes that a type has. */
static const struct transition {
	u8 from, to;
	u32 required, optional;
	u32 optional_for_rc;
} transitions[] = {
	{ ZW_QPS_RESET, ZW_QPS_INIT, BASICS | ZW_QP_PORT, 0 },
	{ ZW_QPS_INIT, ZW_QPS_INIT, 0, BASICS | ZW_QP_PORT },
	{ ZW_QPS_INIT, ZW_QPS_RTR, PATH | RESPONDING, BASICS },
	{ ZW_QPS_RTR, ZW_QPS_RTS, ZW_QP_SQ_PSN | REQUESTING, TUNING | ZW_QP_CUR_STATE },
	{ ZW_QPS_RTS, ZW_QPS_RTS, 0, TUNING | ZW_QP_CUR_STATE },
	{ ZW_QPS_RTS, ZW_QPS_SQD, 0, ZW_QP_EN_SQD_ASYNC_NOTIFY },
	{ ZW_QPS_SQD, ZW_QPS_RTS, 0, TUNING | ZW_QP_CUR_STATE },
	{ ZW_QPS_SQD, ZW_QPS_SQD, 0, BASICS | TUNING | REQUESTING | RESPONDING, ZW_QP_PORT },
	{ 0 }
};

static const u32 foreign_attributes[] = {
	[ZW_RC] = ZW_QP_QKEY,
	[ZW_UC] = ZW_QP_QKEY | REQUESTING | RESPONDING,
	[ZW_UD] = ZW_QP_ACCESS_FLAGS | ZW_QP_PATH_MIG_STATE | PATH | REQUESTING | RESPONDING,
};

/* The attributes of the half that an XRC QP lacks. Programs pass them, and uverbs drops them. */
static const u32 ignored_attributes[] = {
	[ZW_XRC_INITIATOR] = RESPONDING,
	[ZW_XRC_TARGET] = REQUESTING & ~ZW_QP_TIMEOUT,
};

static u32 value_of(const struct zw_qp_attr *attr, const struct attribute *attribute)
{
	return *(const u32 *)((const u8 *)attr + attribute->offset);
}

void zw_qp_init_state(struct zw_qp *qp, enum zw_transport type)
{
	qp->type = type;
	qp->attr = (struct zw_qp_attr) { .qp_state = ZW_QPS_INIT, .port_num = 1, .rnr_retry = 7 };
	qp->owed.event = ZW_NO_EVENT;
	qp->setup.transport = type == ZW_RC && !qp->setup.xrc ? ZW_IWARP : type;
	if (qp->setup.roce) {
		qp->attr.qp_state = ZW_QPS_RESET;
		qp->setup.transport = type;
	}
	qp->setup.from_cm = false;
	qp->setup.denied = 0;
	qp->setup.rnr_timer = 0;
	qp->setup.paused = false;
}

static u32 visible_state(const struct zw_qp *qp)
{
	return qp->state >= ZW_CLOSING && !zw_qp_may_restart(qp) ? ZW_QPS_ERR : qp->attr.qp_state;
}

static bool values_fit(const struct zw_qp_attr *change, u32 mask)
{
	const struct attribute *each;

	for (each = attributes; each->mask; each++)
		if ((mask & each->mask) &&
		    (value_of(change, each) < each->least || value_of(change, each) > each->most))
			return false;
	return !(mask & ZW_QP_STATE) || change->qp_state <= ZW_QPS_ERR;
}

static int move_iwarp(u32 from, u32 to)
{
	/* That is how rdma_disconnect() asks an iWARP device to close. */
	if (to == ZW_QPS_SQD)
		return ZW_MOVE_DISCONNECT;
	if (to == ZW_QPS_ERR)
		return ZW_MOVE_ERROR;
	/* rdma_cm repeats these steps, and may go back from RTR. */
	if (to <= ZW_QPS_RTR && from <= ZW_QPS_RTR && to <= from + 1)
		return ZW_MOVE_PLAIN;
	return to == ZW_QPS_RTS && from == to ? ZW_MOVE_PLAIN : -EINVAL;
}

static int move_by_hand(const struct zw_qp *qp, u32 from, u32 to, u32 mask)
{
	u32 foreign = foreign_attributes[qp->type] | ignored_attributes[qp->setup.xrc];
	const struct transition *each = transitions;
	u32 required, optional;

	mask &= ~(ZW_QP_STATE | ZW_QP_RATE_LIMIT);
	if (to == ZW_QPS_ERR)
		return from == ZW_QPS_RESET || mask ? -EINVAL : ZW_MOVE_ERROR;
	while (each->to && (each->from != from || each->to != to))
		each++;
	required = each->required & ~foreign;
	optional = qp->type == ZW_RC ? each->optional | each->optional_for_rc : each->optional;
	if (!each->to || (mask & ~(optional & ~foreign)) != required)
		return -EINVAL;
	return mask & ZW_QP_AV ? ZW_MOVE_CONNECT : ZW_MOVE_PLAIN;
}

static int judge_move(const struct zw_qp *qp, bool managed, u32 to, u32 mask)
{
	if ((mask & ZW_QP_STATE) && to == ZW_QPS_RESET)
		return ZW_MOVE_RESET;
	if (qp->setup.transport == ZW_IWARP && !(mask & (ZW_QP_AV | ZW_QP_DEST_QPN)))
		return mask & ZW_QP_STATE ? move_iwarp(qp->attr.qp_state, to) : ZW_MOVE_PLAIN;
	if (mask == ZW_QP_RATE_LIMIT)
		return ZW_MOVE_PLAIN;
	if (managed && !qp->setup.roce)
		return -EINVAL;
	return move_by_hand(qp, visible_state(qp), to, mask);
}

int zw_qp_check_modify(const struct zw_qp *qp, u32 qp_num, bool managed,
		       const struct zw_qp_attr *change, u32 mask, char *why)
{
	u32 to = mask & ZW_QP_STATE ? change->qp_state : visible_state(qp);
	int move;

	mask &= ~ignored_attributes[qp->setup.xrc];
	if ((mask & (ZW_QP_ALT_PATH | ZW_QP_CAP)) ||
	    ((mask & ZW_QP_RATE_LIMIT) && qp->type == ZW_UD)) {
		snprintf(why, ZW_TEXT_SIZE,
			 "there are no alternate paths, resized QPs or paced UD QPs");
		return -EOPNOTSUPP;
	}
	if (((mask & ZW_QP_MAX_QP_RD_ATOMIC) && change->max_rd_atomic > ZW_MAX_READS) ||
	    ((mask & ZW_QP_MAX_DEST_RD_ATOMIC) && change->max_dest_rd_atomic > ZW_MAX_READS)) {
		snprintf(why, ZW_TEXT_SIZE, "a QP has at most %d Reads", ZW_MAX_READS);
		return -EINVAL;
	}
	if (!values_fit(change, mask)) {
		snprintf(why, ZW_TEXT_SIZE,
			 "a state, port, P_Key index, MTU, timer, retry count or QP number is out of range");
		return -EINVAL;
	}
	move = judge_move(qp, managed, to, mask);
	if (move < 0)
		snprintf(why, ZW_TEXT_SIZE,
			 "QP %u cannot be moved from state %u to %u with attributes %#x",
			 qp_num, visible_state(qp), to, mask);
	return move;
}

static void enter_state(struct zw_qp *qp, const struct zw_qp_attr *change)
{
	u32 to = change->qp_state;

	/* It gets there when the host has ended its stream. */
	if (to == qp->attr.qp_state || to == ZW_QPS_ERR ||
	    (to == ZW_QPS_SQD && qp->setup.transport == ZW_IWARP))
		return;
	qp->attr.qp_state = to;
	qp->owed.event = ZW_NO_EVENT;
	if (to == ZW_QPS_RTR && qp->setup.transport != ZW_IWARP)
		qp->owed.event = ZW_EVENT_COMM_EST;
	if (to == ZW_QPS_SQD && change->en_sqd_async_notify)
		qp->owed.event = ZW_EVENT_SQ_DRAINED;
}

void zw_qp_modify(struct zw_qp *qp, const struct zw_qp_attr *change, u32 mask)
{
	const struct attribute *each;

	if ((mask & ZW_QP_STATE) && change->qp_state == ZW_QPS_RESET) {
		zw_qp_reset(qp);
		zw_qp_init_state(qp, qp->type);
		qp->attr.qp_state = ZW_QPS_RESET;
		return;
	}
	mask &= ~ignored_attributes[qp->setup.xrc];
	if (mask & ZW_QP_AV)
		qp->setup.transport = qp->type;
	if (mask & ZW_QP_STATE)
		enter_state(qp, change);
	for (each = attributes; each->mask; each++)
		if (mask & each->mask)
			*(u32 *)((u8 *)&qp->attr + each->offset) = value_of(change, each);
	qp->attr.rq_psn &= PSN_MASK;
	qp->attr.sq_psn &= PSN_MASK;
	/* rdma_cm leaves the access flags at 0 on the connecting side. */
	if (qp->setup.transport != ZW_IWARP) {
		qp->setup.denied = ZW_REMOTE_ACCESS & ~qp->attr.qp_access_flags;
		qp->setup.paused = qp->attr.qp_state != ZW_QPS_RTS;
	}
	qp->setup.rnr_timer = qp->attr.min_rnr_timer;
}

void zw_qp_query(const struct zw_qp *qp, struct zw_qp_attr *attr)
{
	*attr = qp->attr;
	attr->qp_state = visible_state(qp);
	attr->sq_draining = attr->qp_state == ZW_QPS_SQD && !zw_sq_is_drained(qp);
	if (qp->setup.transport == ZW_IWARP && qp->state != ZW_IDLE) {
		attr->max_rd_atomic = qp->negotiated.ord;
		attr->max_dest_rd_atomic = qp->negotiated.ird;
	}
}

unsigned long zw_qp_rate(const struct zw_qp *qp, int mbps)
{
	u64 kbps = qp->attr.rate_limit;

	if (mbps > 0 && (!kbps || mbps * 1000ULL < kbps))
		kbps = mbps * 1000ULL;
	return kbps && kbps * 125 < ~0UL ? kbps * 125 : ~0UL;
}

void zw_qp_enter_error(struct zw_qp *qp, u64 now)
{
	bool shares = qp->setup.srq_pd || qp->setup.xrc == ZW_XRC_TARGET;

	if (qp->state != ZW_CLOSED) {
		qp->owed.flushed_at = now;
		qp->owed.event = shares ? ZW_EVENT_LAST_WQE_REACHED : ZW_NO_EVENT;
	}
	qp->attr.qp_state = ZW_QPS_ERR;
	zw_qp_flush(qp);
}

void zw_qp_leave_cm(struct zw_qp *qp, u64 now)
{
	qp->setup.from_cm = false;
	qp->owed.flushed_at = now;
}

enum zw_event zw_qp_terminate_event(const struct zw_qp *qp)
{
	if (!qp->error)
		return ZW_NO_EVENT;
	if (!qp->peer_terminated && zw_error_is_access(qp->error))
		return ZW_EVENT_QP_ACCESS_ERR;
	if (qp->setup.transport == ZW_IWARP)
		return ZW_EVENT_QP_FATAL;
	/* On InfiniBand, a fault that has a completion has no event. */
	if (qp->peer_terminated || (qp->rq.filling && qp->rq.receive.status))
		return ZW_NO_EVENT;
	return zw_error_status(qp->error) == ZW_REMOTE_INVALID_REQUEST ? ZW_EVENT_QP_REQ_ERR :
									  ZW_EVENT_QP_FATAL;
}
