// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Changing and querying a QP, by the rules of core/qp_state.h. */
#include "core/qp_state.h"
#include "kmod/cm/gsi.h"
#include "kmod/cm/iwcm.h"
#include "kmod/queue/srq.h"
#include "kmod/tcp/conn.h"
#include "kmod/udp/ud.h"
#include "kmod/verbs/qp_state.h"

static_assert((int)ZW_QP_DEST_QPN == IB_QP_DEST_QPN && (int)ZW_QP_RATE_LIMIT == IB_QP_RATE_LIMIT);
static_assert((int)ZW_QPS_ERR == IB_QPS_ERR);

static void choose_transport(struct zwk_qp *qp)
{
	if (qp->core.setup.transport == ZW_IWARP)
		qp->transport = &zwk_iwcm_transport;
	else if (qp->ib->qp_type == IB_QPT_GSI)
		qp->transport = &zwk_gsi_transport;
	else
		qp->transport = qp->core.type == ZW_UD ? &zwk_ud_transport : &zwk_direct_transport;
}

void zwk_qp_init_state(struct zwk_qp *qp, enum ib_qp_type type)
{
	qp->core.setup.srq_pd = qp->wq.srq ? qp->wq.srq->ib.pd : NULL;
	qp->core.setup.in_order_only = zwk_qp_is_ulp(qp);
	qp->core.setup.roce = qp->device->roce;
	if (type == IB_QPT_XRC_INI || type == IB_QPT_XRC_TGT) {
		qp->core.setup.xrc = type == IB_QPT_XRC_TGT ? ZW_XRC_TARGET : ZW_XRC_INITIATOR;
		type = IB_QPT_RC;
	}
	zw_qp_init_state(&qp->core, type == IB_QPT_RC ? ZW_RC : type == IB_QPT_UC ? ZW_UC : ZW_UD);
	choose_transport(qp);
}

static void reset(struct zwk_qp *qp)
{
	qp->wq.discarding = true;
	zwk_sched_stop(qp);
	qp->wq.discarding = false;
	qp->wq.overrun = false;
	qp->direct = (struct zwk_direct) {};
	zwk_ibcm_forget(qp);
	zwk_history_reset(qp);
}

static int modify(struct zwk_qp *qp, const struct ib_qp_attr *attr, int mask)
{
	struct zw_qp_attr change;
	char why[ZW_TEXT_SIZE];
	int move, err = 0;

	zw_copy_qp_attr(&change, attr);
	/* QP1 is given its port when it is made. */
	if (qp->ib->qp_type == IB_QPT_GSI && change.qp_state == ZW_QPS_INIT) {
		change.port_num = ZWK_PORT;
		mask |= IB_QP_PORT;
	}
	move = zw_qp_check_modify(&qp->core, qp->ib->qp_num, qp->cm_id, &change, mask, why);
	if (move < 0)
		return zwk_refuse(qp->ib->device, move, "%s", why);

	if (move == ZW_MOVE_RESET)
		reset(qp);
	else if (move == ZW_MOVE_CONNECT)
		err = zwk_direct_prepare(qp, attr);
	else if (move != ZW_MOVE_PLAIN)
		zwk_sched_close(qp, move == ZW_MOVE_DISCONNECT ? ZWK_GRACEFUL : ZWK_ABRUPT);
	if (err)
		return err;

	zw_qp_modify(&qp->core, &change, mask);
	choose_transport(qp);
	if (move == ZW_MOVE_CONNECT)
		zwk_direct_begin(qp);
	if (qp->conn)
		zwk_conn_tune(qp->conn);
	return 0;
}

int zwk_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		  struct ib_udata *udata)
{
	struct zwk_qp *qp = zwk_qp(ibqp);
	int err;

	err = zwk_check_udata(ibqp->device, udata, 0);
	if (err)
		return err;
	if ((mask & (IB_QP_AV | IB_QP_DEST_QPN)) && zwk_qp_is_ulp(qp) && !qp->device->roce)
		return zwk_refuse(ibqp->device, -EOPNOTSUPP,
				  "on an iWARP link, the kernel's QPs connect only through rdma_cm");
	/* iw_cm's proxy may have outlived it. */
	if (!refcount_inc_not_zero(&qp->refs))
		return -EINVAL;

	if (zw_modify_stops_sending(mask, attr->qp_state))
		zwk_sched_send_early_requests(qp);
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
	struct zw_qp_attr kept;

	if (!qp)
		return -EAGAIN;

	zwk_qp_lock(qp);
	zw_qp_query(&qp->core, &kept);
	*attr = (struct ib_qp_attr) { .ah_attr = qp->direct.av };
	zwk_qp_unlock(qp);

	zw_copy_qp_attr(attr, &kept);
	attr->cur_qp_state = attr->qp_state;
	attr->path_mtu = attr->path_mtu ?: zwk_device_mtu(qp->device);
	attr->cap = qp->wq.cap;

	*init = (struct ib_qp_init_attr) {
		.qp_type = ibqp->qp_type,
		.send_cq = ibqp->send_cq,
		.recv_cq = ibqp->recv_cq,
		.srq = ibqp->srq,
		.cap = qp->wq.cap,
		.sq_sig_type = qp->wq.send.core.signal_all ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
	};
	zwk_qp_put(qp);
	return 0;
}
