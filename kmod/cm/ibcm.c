// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Tells ib_cm when a QP has lost its peer, which it has no means to notice.
 *
 * A driver is not told which connection a QP belongs to, but it sends that connection's
 * messages: the passive side's REP names the QP and both communication ids, and so do the
 * active side's REQ and RTU between them. With those, the module can give its own ib_cm the
 * disconnect request (DREQ) that the peer would have sent.
 *
 * ib_cm then answers with a DREP where it would have sent a DREQ of its own. The peer may be
 * alive and know of nothing, so it is sent both.
 */
#include <net/ipv6.h>
#include <rdma/ib_cm.h>
#include <rdma/ibta_vol1_c12.h>

#include "core/qp_state.h"
#include "kmod/cm/gsi.h"
#include "kmod/cm/ibcm.h"
#include "kmod/qp.h"
#include "kmod/sched/wake.h"

#define CM_CLASS_VERSION	2
/* A DREP repeats its DREQ's transaction id. Ours have this above the peer's QP number. */
#define OWN_TRANSACTION		0x7a77617270ULL
#define QPN_BITS		24

static bool is_cm(const struct ib_mad *mad, __be16 attribute)
{
	return mad->mad_hdr.mgmt_class == IB_MGMT_CLASS_CM && mad->mad_hdr.attr_id == attribute;
}

static void make_dreq(struct ib_mad *mad, u64 transaction, u32 from_id, u32 to_id, u32 to_qp)
{
	struct cm_dreq_msg *dreq = (void *)mad;

	*mad = (struct ib_mad) {
		.mad_hdr = {
			.base_version = IB_MGMT_BASE_VERSION,
			.mgmt_class = IB_MGMT_CLASS_CM,
			.class_version = CM_CLASS_VERSION,
			.method = IB_MGMT_METHOD_SEND,
			.tid = cpu_to_be64(transaction),
			.attr_id = CM_DREQ_ATTR_ID,
		},
	};
	IBA_SET(CM_DREQ_LOCAL_COMM_ID, dreq, from_id);
	IBA_SET(CM_DREQ_REMOTE_COMM_ID, dreq, to_id);
	IBA_SET(CM_DREQ_REMOTE_QPN_EECN, dreq, to_qp);
}

/* A program may give rdma_cm any number. */
static struct zwk_qp *find_rc_qp(struct zwk_device *device, u32 number)
{
	struct zwk_qp *qp = zwk_qp_find(number);

	if (!qp || (qp->device == device && qp->core.type == ZW_RC))
		return qp;
	zwk_qp_put(qp);
	return NULL;
}

/* @remote_id is NULL on the active side. */
static void begin(struct zwk_device *device, u32 number, const struct in6_addr *peer,
		  u32 local_id, const u32 *remote_id)
{
	struct zwk_qp *qp = find_rc_qp(device, number);
	struct zwk_gsi *gsi = device->gsi;
	struct zwk_ibcm *ibcm;

	if (!qp)
		return;
	ibcm = &qp->ibcm;
	spin_lock(&gsi->lock);
	if (ibcm->state != ZWK_IBCM_CONNECTED) {
		hash_del(&ibcm->node);
		ibcm->peer = *peer;
		ibcm->local_id = local_id;
		ibcm->state = remote_id ? ZWK_IBCM_CONNECTED : ZWK_IBCM_CALLING;
		if (remote_id)
			ibcm->remote_id = *remote_id;
		else
			hash_add(gsi->calling, &ibcm->node, local_id);
	}
	spin_unlock(&gsi->lock);
	zwk_qp_put(qp);
}

static void confirm(struct zwk_gsi *gsi, u32 local_id, u32 remote_id)
{
	struct zwk_qp *qp;

	spin_lock(&gsi->lock);
	hash_for_each_possible(gsi->calling, qp, ibcm.node, local_id) {
		if (qp->ibcm.local_id != local_id)
			continue;
		hash_del(&qp->ibcm.node);
		qp->ibcm.remote_id = remote_id;
		qp->ibcm.state = ZWK_IBCM_CONNECTED;
		if (qp->ibcm.lost)
			zwk_wake(qp);
		break;
	}
	spin_unlock(&gsi->lock);
}

static bool follow_drep(struct ib_mad *mad)
{
	u64 transaction = be64_to_cpu(mad->mad_hdr.tid);
	struct cm_drep_msg *drep = (void *)mad;
	u32 local_id = IBA_GET(CM_DREP_LOCAL_COMM_ID, drep);

	if (transaction >> QPN_BITS != OWN_TRANSACTION)
		return false;
	make_dreq(mad, local_id, local_id, IBA_GET(CM_DREP_REMOTE_COMM_ID, drep),
		  transaction & GENMASK(QPN_BITS - 1, 0));
	return true;
}

bool zwk_ibcm_sending(struct zwk_device *device, struct ib_mad *mad, const struct in6_addr *peer)
{
	if (is_cm(mad, CM_REQ_ATTR_ID)) {
		struct cm_req_msg *req = (void *)mad;

		begin(device, IBA_GET(CM_REQ_LOCAL_QPN, req), peer,
		      IBA_GET(CM_REQ_LOCAL_COMM_ID, req), NULL);
	} else if (is_cm(mad, CM_REP_ATTR_ID)) {
		struct cm_rep_msg *rep = (void *)mad;
		u32 remote_id = IBA_GET(CM_REP_REMOTE_COMM_ID, rep);

		begin(device, IBA_GET(CM_REP_LOCAL_QPN, rep), peer,
		      IBA_GET(CM_REP_LOCAL_COMM_ID, rep), &remote_id);
	} else if (is_cm(mad, CM_RTU_ATTR_ID)) {
		struct cm_rtu_msg *rtu = (void *)mad;

		confirm(device->gsi, IBA_GET(CM_RTU_LOCAL_COMM_ID, rtu),
			IBA_GET(CM_RTU_REMOTE_COMM_ID, rtu));
	}
	return is_cm(mad, CM_DREP_ATTR_ID) && follow_drep(mad);
}

static struct zwk_ibcm snapshot(struct zwk_qp *qp)
{
	struct zwk_gsi *gsi = qp->device->gsi;
	struct zwk_ibcm ibcm;

	spin_lock(&gsi->lock);
	ibcm = qp->ibcm;
	spin_unlock(&gsi->lock);
	return ibcm;
}

/*
 * A DREQ could overtake the last completions, which come by TCP. If the connection has ended
 * too, the QP's own DREQ follows them.
 */
bool zwk_ibcm_holds_back(struct zwk_device *device, struct ib_mad *mad)
{
	struct cm_dreq_msg *dreq = (void *)mad;
	struct zwk_ibcm ibcm;
	struct zwk_qp *qp;
	bool lost = false;

	if (!is_cm(mad, CM_DREQ_ATTR_ID))
		return false;
	qp = find_rc_qp(device, IBA_GET(CM_DREQ_REMOTE_QPN_EECN, dreq));
	if (!qp)
		return false;
	ibcm = snapshot(qp);
	if (ibcm.state == ZWK_IBCM_CONNECTED &&
	    ibcm.local_id == IBA_GET(CM_DREQ_REMOTE_COMM_ID, dreq) &&
	    ibcm.remote_id == IBA_GET(CM_DREQ_LOCAL_COMM_ID, dreq)) {
		zwk_qp_lock(qp);
		zwk_sched_run(qp);
		lost = qp->ibcm.lost;
		zwk_qp_unlock(qp);
	}
	zwk_qp_put(qp);
	return lost;
}

static bool is_managed(struct zwk_qp *qp)
{
	struct zwk_ibcm ibcm;

	if (!qp->device->roce)
		return false;
	ibcm = snapshot(qp);
	return ibcm.state != ZWK_IBCM_NONE && ipv6_addr_equal(&ibcm.peer, &qp->direct.remote);
}

void zwk_ibcm_prepare(struct zwk_qp *qp)
{
	qp->core.setup.from_cm = is_managed(qp);
}

void zwk_ibcm_lose(struct zwk_qp *qp)
{
	if (!is_managed(qp))
		return;
	zw_qp_leave_cm(&qp->core, ktime_get_ns());
	qp->ibcm.lost = true;
}

void zwk_ibcm_advance(struct zwk_qp *qp)
{
	u64 transaction = OWN_TRANSACTION << QPN_BITS | qp->core.attr.dest_qp_num, due;
	struct zwk_ibcm ibcm;
	struct ib_mad mad;

	if (!qp->ibcm.lost)
		return;
	due = zw_qp_disconnect_due(&qp->core, ktime_get_ns());
	if (due)
		return zwk_wake_at(qp, due);
	/* Otherwise confirm() wakes the QP, and its lock has made it see the loss. */
	ibcm = snapshot(qp);
	if (ibcm.state != ZWK_IBCM_CONNECTED)
		return;
	qp->ibcm.lost = false;
	make_dreq(&mad, transaction, ibcm.remote_id, ibcm.local_id, qp->ib->qp_num);
	zwk_gsi_receive(qp->device, &mad, &qp->direct.remote, &qp->direct.local);
}

void zwk_ibcm_forget(struct zwk_qp *qp)
{
	struct zwk_gsi *gsi = qp->device->gsi;

	if (!gsi)
		return;
	spin_lock(&gsi->lock);
	hash_del(&qp->ibcm.node);
	qp->ibcm = (struct zwk_ibcm) {};
	spin_unlock(&gsi->lock);
}
