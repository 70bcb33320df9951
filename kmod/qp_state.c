// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The QP's state as verbs sees it.
 *
 * An RC QP is rdma_cm's, and only iw_cm takes it to RTS, until it is given an address
 * vector. From then on, like UC and UD, it follows InfiniBand's rules.
 */
#include "../core/direct.h"
#include "link.h"
#include "srq.h"

#define UNSUPPORTED (IB_QP_ALT_PATH | IB_QP_CAP)

void zwk_qp_init_state(struct zwk_qp *qp, enum ib_qp_type type)
{
	qp->attr = (struct ib_qp_attr) { .port_num = 1, .rnr_retry = 7 };
	qp->rendezvous = (struct zwk_rendezvous) {};
	zwk_record_reset(qp);
	qp->owes_established = false;
	qp->owes_drained = false;
	qp->core.setup = (struct zw_setup) {
		.transport = type == IB_QPT_RC ? ZW_IWARP :
			   type == IB_QPT_UC ? ZW_UC : ZW_UD,
		.srq_pd = qp->srq ? qp->srq->ib.pd : NULL,
		.in_order_only = zwk_qp_is_kernel(qp),
	};
	/* As on other iWARP devices, receives can be posted from the start. */
	qp->state = IB_QPS_INIT;
}

void zwk_qp_raise(struct zwk_qp *qp, enum ib_event_type type)
{
	struct ib_event event = {
		.device = qp->ib->device,
		.element.qp = qp->ib,
		.event = type,
	};

	if (!qp->discarding && qp->ib->event_handler)
		qp->ib->event_handler(&event, qp->ib->qp_context);
}

/*
 * Kernel consumers only log the event, and take a flush to be of their own making. So
 * their first flush becomes an error. Without it, iSER hears first from rdma_cm, and
 * fails the commands that come while it handles that.
 */
void zwk_qp_cut_off(struct zwk_qp *qp)
{
	zwk_qp_raise(qp, IB_EVENT_QP_FATAL);
	qp->owes_failure = zwk_qp_is_kernel(qp);
}

void zwk_qp_raise_owed(struct zwk_qp *qp)
{
	if (qp->owes_established && qp->core.rx.heard) {
		qp->owes_established = false;
		zwk_qp_raise(qp, IB_EVENT_COMM_EST);
	}
	if (qp->owes_drained && zw_sq_is_drained(&qp->core)) {
		qp->owes_drained = false;
		zwk_qp_raise(qp, IB_EVENT_SQ_DRAINED);
	}
}

void zwk_qp_enter_error(struct zwk_qp *qp)
{
	bool first = qp->core.state != ZW_CLOSED;

	if (first)
		qp->flushed_at = jiffies;
	qp->state = IB_QPS_ERR;
	qp->owes_drained = false;
	zw_qp_flush(&qp->core);
	qp->owes_failure = false;
	zwk_rendezvous_settle(qp);
	zwk_record_stopped(qp);
	if (first && qp->srq)
		zwk_qp_raise(qp, IB_EVENT_QP_LAST_WQE_REACHED);
}

u32 zwk_qp_patience(const struct zwk_qp *qp)
{
	return zw_direct_timeout(qp->core.setup.transport, qp->attr.timeout,
				 qp->attr.retry_cnt);
}

unsigned long zwk_qp_rate(const struct zwk_qp *qp)
{
	int mbits = ib_rate_to_mbps(qp->attr.ah_attr.static_rate);
	u64 kbits = min_not_zero(mbits > 0 ? mbits * 1000U : 0, qp->attr.rate_limit);

	return kbits ? kbits * 1000 / BITS_PER_BYTE : ~0UL;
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
	if ((mask & (IB_QP_AV | IB_QP_DEST_QPN)) && zwk_qp_is_kernel(zwk_qp(ibqp)))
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
	qp->discarding = true;
	zwk_engine_stop(qp);
	zw_qp_reset(&qp->core);
	zwk_qp_init_state(qp, qp->ib->qp_type);
	qp->discarding = false;
	qp->overrun = false;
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
		zwk_engine_close(qp, ZWK_GRACEFUL);
		return 0;
	case IB_QPS_ERR:
		zwk_engine_close(qp, ZWK_ABRUPT);
		return 0;
	default:
		break;
	}
	return refuse_move(qp, to, mask);
}

static int connect_by_hand(struct zwk_qp *qp, const struct ib_qp_attr *attr)
{
	struct zwk_rendezvous *rendezvous = &qp->rendezvous;
	enum zw_transport before = qp->core.setup.transport;
	int err;

	err = zwk_resolve_path(qp->device, &attr->ah_attr, false,
			       &rendezvous->local, &rendezvous->remote);
	if (err)
		return err;
	qp->attr.dest_qp_num = attr->dest_qp_num;
	qp->attr.ah_attr = attr->ah_attr;
	qp->attr.ah_attr.grh.sgid_attr = NULL;
	if (before == ZW_IWARP)
		qp->core.setup.transport = ZW_RC;
	err = zwk_rendezvous_begin(qp);
	if (err)
		qp->core.setup.transport = before;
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
		zwk_engine_close(qp, ZWK_ABRUPT);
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
	if (qp->link)
		zwk_link_tune(qp->link);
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
	/* iw_cm's stand-in may have outlived it. */
	if (!refcount_inc_not_zero(&qp->refs))
		return -EINVAL;

	zwk_engine_lock(qp);
	err = modify(qp, attr, mask);
	zwk_engine_run(qp);
	zwk_engine_unlock(qp);
	zwk_qp_put(qp);
	return err;
}

int zwk_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		 struct ib_qp_init_attr *init)
{
	struct zwk_qp *qp = zwk_qp_find_listed(ibqp);

	if (!qp)
		return -EAGAIN;

	zwk_engine_lock(qp);
	*attr = qp->attr;
	attr->qp_state = state_of(qp);
	attr->sq_draining = attr->qp_state == IB_QPS_SQD &&
			    !zw_sq_is_drained(&qp->core);
	if (qp->core.setup.transport == ZW_IWARP && qp->core.state != ZW_IDLE) {
		attr->max_rd_atomic = qp->core.negotiated.ord;
		attr->max_dest_rd_atomic = qp->core.negotiated.ird;
	}
	zwk_engine_unlock(qp);
	attr->cur_qp_state = attr->qp_state;
	attr->path_mtu = attr->path_mtu ?: zwk_device_mtu(qp->device);
	attr->cap = qp->cap;

	*init = (struct ib_qp_init_attr) {
		.qp_type = ibqp->qp_type,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.srq = ibqp->srq,
		.cap = qp->cap,
		.sq_sig_type = qp->signal_all ? IB_SIGNAL_ALL_WR :
						IB_SIGNAL_REQ_WR,
	};
	zwk_qp_put(qp);
	return 0;
}
