// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The QP's state as verbs sees it. Only iw_cm takes it to RTS. */
#include "engine.h"

/* Those that tune InfiniBand's transport mean nothing to TCP, and are ignored. */
#define ACCEPTED (IB_QP_STATE | IB_QP_CUR_STATE | IB_QP_ACCESS_FLAGS | \
		  IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_PATH_MTU | \
		  IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | \
		  IB_QP_MIN_RNR_TIMER | IB_QP_RQ_PSN | IB_QP_SQ_PSN | \
		  IB_QP_MAX_QP_RD_ATOMIC | IB_QP_MAX_DEST_RD_ATOMIC)

static int check_attr(struct ib_device *ibdev, const struct ib_qp_attr *attr,
		      int mask)
{
	if (mask & (IB_QP_AV | IB_QP_DEST_QPN))
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "QPs connect only through rdma_cm (perftest: pass -R)");
	if (mask & ~ACCEPTED)
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "QP attributes %#x are not supported",
				  mask & ~ACCEPTED);
	if (((mask & IB_QP_PKEY_INDEX) && attr->pkey_index) ||
	    ((mask & IB_QP_MAX_QP_RD_ATOMIC) &&
	     attr->max_rd_atomic > ZW_MAX_READS) ||
	    ((mask & IB_QP_MAX_DEST_RD_ATOMIC) &&
	     attr->max_dest_rd_atomic > ZW_MAX_READS))
		return zwk_refuse(ibdev, -EINVAL,
				  "there is one P_Key, and at most %d Reads",
				  ZW_MAX_READS);
	return 0;
}

static void reset(struct zwk_qp *qp)
{
	qp->discarding = true;
	zwk_engine_stop(qp);
	zw_qp_reset(&qp->core);
	qp->discarding = false;
	qp->overrun = false;
	qp->state = IB_QPS_RESET;
}

static int move(struct zwk_qp *qp, enum ib_qp_state to)
{
	switch (to) {
	case IB_QPS_RESET:
		reset(qp);
		return 0;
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
	return zwk_refuse(qp->ib->device, -EINVAL,
			  "QP %u cannot be moved from state %d to %d",
			  qp->ib->qp_num, qp->state, to);
}

int zwk_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		  struct ib_udata *udata)
{
	struct zwk_qp *qp = zwk_qp(ibqp);
	int err;

	/* iw_cm calls this too, with no user data. */
	err = (udata ? zwk_check_udata(ibqp->device, udata, 0) : 0) ?:
	      check_attr(ibqp->device, attr, mask);
	if (err)
		return err;
	/* Closing ends iw_cm's reference, and it has no other. */
	if (!refcount_inc_not_zero(&qp->refs))
		return -EINVAL;

	zwk_engine_lock(qp);
	if (mask & IB_QP_STATE)
		err = move(qp, attr->qp_state);
	/* Only reported: rdma_cm leaves them at 0 on the connecting side. */
	if (!err && (mask & IB_QP_ACCESS_FLAGS))
		qp->access = attr->qp_access_flags;
	zwk_engine_run(qp);
	zwk_engine_unlock(qp);
	zwk_qp_put(qp);
	return err;
}

int zwk_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		 struct ib_qp_init_attr *init)
{
	struct zwk_qp *qp = zwk_qp(ibqp);

	zwk_engine_lock(qp);
	*attr = (struct ib_qp_attr) {
		.qp_state = qp->core.state >= ZW_CLOSING ? IB_QPS_ERR : qp->state,
		.qp_access_flags = qp->access,
		.path_mtu = ib_mtu_int_to_enum(READ_ONCE(qp->device->netdev->mtu)),
		.cap = qp->cap,
		.max_rd_atomic = qp->core.terms.ord,
		.max_dest_rd_atomic = qp->core.terms.ird,
		.port_num = 1,
	};
	zwk_engine_unlock(qp);
	attr->cur_qp_state = attr->qp_state;

	*init = (struct ib_qp_init_attr) {
		.qp_type = IB_QPT_RC,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.cap = qp->cap,
		.sq_sig_type = qp->signal_all ? IB_SIGNAL_ALL_WR :
						IB_SIGNAL_REQ_WR,
	};
	return 0;
}
