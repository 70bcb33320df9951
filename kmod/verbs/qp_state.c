// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The QP's state as verbs sees it.
 *
 * An RC QP is rdma_cm's, and only iw_cm takes it to RTS, until it is given an address
 * vector. From then on, like UC and UD, it follows InfiniBand's rules.
 */
#include "kmod/cm/iwcm.h"
#include "kmod/queue/srq.h"
#include "kmod/tcp/conn.h"
#include "kmod/udp/ud.h"
#include "kmod/verbs/qp_state.h"

#define UNSUPPORTED (IB_QP_ALT_PATH | IB_QP_CAP)

void zwk_qp_init_state(struct zwk_qp *qp, enum ib_qp_type type)
{
	qp->attr = (struct ib_qp_attr) { .port_num = 1, .rnr_retry = 7 };
	qp->direct = (struct zwk_direct) {};
	zwk_history_reset(qp);
	qp->owes_established = false;
	qp->owes_drained = false;
	qp->transport = type == IB_QPT_RC ? &zwk_iwcm_transport :
			type == IB_QPT_UC ? &zwk_direct_transport : &zwk_ud_transport;
	qp->core.setup = (struct zw_setup) {
		.transport = type == IB_QPT_RC ? ZW_IWARP :
			   type == IB_QPT_UC ? ZW_UC : ZW_UD,
		.srq_pd = qp->wq.srq ? qp->wq.srq->ib.pd : NULL,
		.in_order_only = zwk_qp_is_ulp(qp),
	};
	/* As on other iWARP devices, receives can be posted from the start. */
	qp->state = IB_QPS_INIT;
}

static bool values_fit(const struct ib_qp_attr *attr, int mask)
{
	return !(((mask & IB_QP_PKEY_INDEX) && attr->pkey_index) ||
		 ((mask & IB_QP_PATH_MTU) && ib_mtu_enum_to_int(attr->path_mtu) < 0) ||
		 ((mask & IB_QP_TIMEOUT) && attr->timeout > 31) ||
		 ((mask & IB_QP_MIN_RNR_TIMER) && attr->min_rnr_timer > 31) ||
		 ((mask & IB_QP_RETRY_CNT) && attr->retry_cnt > 7) ||
		 ((mask & IB_QP_RNR_RETRY) && attr->rnr_retry > 7) ||
		 ((mask & IB_QP_DEST_QPN) && attr->dest_qp_num >= ZW_MULTICAST_QP));
}

static int check_attr(struct ib_qp *ibqp, const struct ib_qp_attr *attr, int mask)
{
	struct ib_device *ibdev = ibqp->device;

	if ((mask & UNSUPPORTED) ||
	    ((mask & IB_QP_RATE_LIMIT) && ibqp->qp_type == IB_QPT_UD))
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "there are no alternate paths, resized QPs or paced UD QPs");
	if ((mask & (IB_QP_AV | IB_QP_DEST_QPN)) && zwk_qp_is_ulp(zwk_qp(ibqp)))
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "the kernel's QPs connect only through rdma_cm");
	if (((mask & IB_QP_MAX_QP_RD_ATOMIC) &&
	     attr->max_rd_atomic > ZW_MAX_READS) ||
	    ((mask & IB_QP_MAX_DEST_RD_ATOMIC) &&
	     attr->max_dest_rd_atomic > ZW_MAX_READS))
		return zwk_refuse(ibdev, -EINVAL, "a QP has at most %d Reads",
				  ZW_MAX_READS);
	if (!values_fit(attr, mask))
		return zwk_refuse(ibdev, -EINVAL,
				  "a P_Key index, MTU, timer, retry count or QP number is out of range");
	return 0;
}

static void record(struct ib_qp_attr *to, const struct ib_qp_attr *from, int mask)
{
	if (mask & IB_QP_ACCESS_FLAGS)
		to->qp_access_flags = from->qp_access_flags;
	if (mask & IB_QP_QKEY)
		to->qkey = from->qkey;
	if (mask & IB_QP_PATH_MTU)
		to->path_mtu = from->path_mtu;
	if (mask & IB_QP_TIMEOUT)
		to->timeout = from->timeout;
	if (mask & IB_QP_RETRY_CNT)
		to->retry_cnt = from->retry_cnt;
	if (mask & IB_QP_RNR_RETRY)
		to->rnr_retry = from->rnr_retry;
	if (mask & IB_QP_MIN_RNR_TIMER)
		to->min_rnr_timer = from->min_rnr_timer;
	if (mask & IB_QP_RQ_PSN)
		to->rq_psn = from->rq_psn & 0xffffff;
	if (mask & IB_QP_SQ_PSN)
		to->sq_psn = from->sq_psn & 0xffffff;
	if (mask & IB_QP_MAX_QP_RD_ATOMIC)
		to->max_rd_atomic = from->max_rd_atomic;
	if (mask & IB_QP_MAX_DEST_RD_ATOMIC)
		to->max_dest_rd_atomic = from->max_dest_rd_atomic;
	if (mask & IB_QP_RATE_LIMIT)
		to->rate_limit = from->rate_limit;
}

static void reset(struct zwk_qp *qp)
{
	qp->wq.discarding = true;
	zwk_sched_stop(qp);
	zw_qp_reset(&qp->core);
	zwk_qp_init_state(qp, qp->ib->qp_type);
	qp->wq.discarding = false;
	qp->wq.overrun = false;
	qp->state = IB_QPS_RESET;
}

static enum ib_qp_state state_of(const struct zwk_qp *qp)
{
	if (qp->core.state >= ZW_CLOSING && !zw_qp_may_restart(&qp->core))
		return IB_QPS_ERR;
	return qp->state;
}

static int refuse_move(struct zwk_qp *qp, enum ib_qp_state to, int mask)
{
	return zwk_refuse(qp->ib->device, -EINVAL,
			  "QP %u cannot be moved from state %d to %d with attributes %#x",
			  qp->ib->qp_num, state_of(qp), to, mask);
}

static int move_iwarp(struct zwk_qp *qp, enum ib_qp_state to, int mask)
{
	switch (to) {
	case IB_QPS_INIT:
	case IB_QPS_RTR:
		/* rdma_cm repeats these steps, and may go back from RTR. */
		if (qp->state > IB_QPS_RTR || qp->state + 1 < to)
			break;
		qp->state = to;
		return 0;
	case IB_QPS_RTS:
		if (qp->state != IB_QPS_RTS)
			break;
		return 0;
	case IB_QPS_SQD:
		/* How rdma_disconnect() asks an iWARP device to close. */
		zwk_sched_close(qp, ZWK_GRACEFUL);
		return 0;
	case IB_QPS_ERR:
		zwk_sched_close(qp, ZWK_ABRUPT);
		return 0;
	default:
		break;
	}
	return refuse_move(qp, to, mask);
}

static int connect_by_hand(struct zwk_qp *qp, const struct ib_qp_attr *attr)
{
	struct zwk_direct *direct = &qp->direct;
	enum zw_transport before = qp->core.setup.transport;
	int err;

	err = zwk_resolve_path(qp->device, &attr->ah_attr, false,
			       &direct->local, &direct->remote);
	if (err)
		return err;
	qp->attr.dest_qp_num = attr->dest_qp_num;
	qp->attr.ah_attr = attr->ah_attr;
	qp->attr.ah_attr.grh.sgid_attr = NULL;
	if (before == ZW_IWARP)
		qp->core.setup.transport = ZW_RC;
	err = zwk_direct_begin(qp);
	if (err)
		qp->core.setup.transport = before;
	else
		qp->transport = &zwk_direct_transport;
	return err;
}

static int move_by_hand(struct zwk_qp *qp, enum ib_qp_state to,
			const struct ib_qp_attr *attr, int mask)
{
	enum ib_qp_state from = state_of(qp);

	if (qp->cm_id || ((mask & IB_QP_AV) && to != IB_QPS_RTR) ||
	    !ib_modify_qp_is_ok(from, to, qp->ib->qp_type, mask & ~IB_QP_RATE_LIMIT))
		return refuse_move(qp, to, mask);
	if (mask & IB_QP_AV) {
		int err = connect_by_hand(qp, attr);

		if (err)
			return err;
	}
	if (to == IB_QPS_ERR) {
		zwk_sched_close(qp, ZWK_ABRUPT);
		return 0;
	}
	if (to != from) {
		qp->owes_established = to == IB_QPS_RTR;
		qp->owes_drained = to == IB_QPS_SQD && attr->en_sqd_async_notify;
	}
	qp->state = to;
	return 0;
}

static int modify(struct zwk_qp *qp, const struct ib_qp_attr *attr, int mask)
{
	enum ib_qp_state to = mask & IB_QP_STATE ? attr->qp_state : state_of(qp);
	struct zw_setup *setup = &qp->core.setup;
	int err = 0;

	if (mask & IB_QP_STATE && to == IB_QPS_RESET) {
		reset(qp);
		return 0;
	}
	if ((mask & (IB_QP_AV | IB_QP_DEST_QPN)) || setup->transport != ZW_IWARP) {
		if (mask != IB_QP_RATE_LIMIT)
			err = move_by_hand(qp, to, attr, mask);
	} else if (mask & IB_QP_STATE) {
		err = move_iwarp(qp, to, mask);
	}
	if (err)
		return err;

	record(&qp->attr, attr, mask);
	/* rdma_cm leaves the access flags at 0 on the connecting side. */
	if (setup->transport != ZW_IWARP) {
		setup->denied = ZW_REMOTE_ACCESS & ~qp->attr.qp_access_flags;
		setup->paused = qp->state != IB_QPS_RTS;
	}
	setup->rnr_timer = qp->attr.min_rnr_timer;
	if (qp->conn)
		zwk_conn_tune(qp->conn);
	return 0;
}

int zwk_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		  struct ib_udata *udata)
{
	struct zwk_qp *qp = zwk_qp(ibqp);
	int err;

	err = zwk_check_udata(ibqp->device, udata, 0) ?: check_attr(ibqp, attr, mask);
	if (err)
		return err;
	/* iw_cm's proxy may have outlived it. */
	if (!refcount_inc_not_zero(&qp->refs))
		return -EINVAL;

	zwk_qp_lock(qp);
	err = modify(qp, attr, mask);
	zwk_sched_run(qp);
	zwk_qp_unlock(qp);
	zwk_qp_put(qp);
	return err;
}

int zwk_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		 struct ib_qp_init_attr *init)
{
	struct zwk_qp *qp = zwk_qp_find_listed(ibqp);

	if (!qp)
		return -EAGAIN;

	zwk_qp_lock(qp);
	*attr = qp->attr;
	attr->qp_state = state_of(qp);
	attr->sq_draining = attr->qp_state == IB_QPS_SQD &&
			    !zw_sq_is_drained(&qp->core);
	if (qp->core.setup.transport == ZW_IWARP && qp->core.state != ZW_IDLE) {
		attr->max_rd_atomic = qp->core.negotiated.ord;
		attr->max_dest_rd_atomic = qp->core.negotiated.ird;
	}
	zwk_qp_unlock(qp);
	attr->cur_qp_state = attr->qp_state;
	attr->path_mtu = attr->path_mtu ?: zwk_device_mtu(qp->device);
	attr->cap = qp->wq.cap;

	*init = (struct ib_qp_init_attr) {
		.qp_type = ibqp->qp_type,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.srq = ibqp->srq,
		.cap = qp->wq.cap,
		.sq_sig_type = qp->wq.signal_all ? IB_SIGNAL_ALL_WR :
						IB_SIGNAL_REQ_WR,
	};
	zwk_qp_put(qp);
	return 0;
}
