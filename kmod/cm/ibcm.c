// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Reads along with ib_cm, to tell it when a QP has lost its peer, and to pair QPs quickly.
 *
 * A driver is not told which connection a QP belongs to, but it sends that connection's
 * messages: the passive side's REP names the QP and both communication ids, and so do the
 * active side's REQ and RTU between them. With those, the module can give its own ib_cm the
 * disconnect request (DREQ) that the peer would have sent.
 *
 * ib_cm then answers with a DREP where it would have sent a DREQ of its own. The peer may be
 * alive and know of nothing, so it is sent both.
 *
 * By hand, it takes three TCP connections to exchange the QPs' tokens. Here the REP carries the
 * passive side's, and so the active side's first call is accepted.
 */
#include <linux/hash.h>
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

static void *make_mad(struct ib_mad *mad, __be16 attribute, u64 transaction)
{
	*mad = (struct ib_mad) {
		.mad_hdr = {
			.base_version = IB_MGMT_BASE_VERSION,
			.mgmt_class = IB_MGMT_CLASS_CM,
			.class_version = CM_CLASS_VERSION,
			.method = IB_MGMT_METHOD_SEND,
			.tid = cpu_to_be64(transaction),
			.attr_id = attribute,
		},
	};
	return mad;
}

static void make_dreq(struct ib_mad *mad, u64 transaction, u32 from_id, u32 to_id, u32 to_qp)
{
	struct cm_dreq_msg *dreq = make_mad(mad, CM_DREQ_ATTR_ID, transaction);

	IBA_SET(CM_DREQ_LOCAL_COMM_ID, dreq, from_id);
	IBA_SET(CM_DREQ_REMOTE_COMM_ID, dreq, to_id);
	IBA_SET(CM_DREQ_REMOTE_QPN_EECN, dreq, to_qp);
}

static void make_rtu(struct ib_mad *mad, u32 from_id, u32 to_id)
{
	struct cm_rtu_msg *rtu = make_mad(mad, CM_RTU_ATTR_ID, 0);

	IBA_SET(CM_RTU_LOCAL_COMM_ID, rtu, from_id);
	IBA_SET(CM_RTU_REMOTE_COMM_ID, rtu, to_id);
}

/* These sets may forget. That costs a TCP call more, or leaves the peer to its own time-outs. */
static void remember(struct zwk_gsi *gsi, u32 *recent, u32 value)
{
	spin_lock(&gsi->lock);
	recent[hash_32(value, ilog2(ZWK_RECENT))] = value;
	spin_unlock(&gsi->lock);
}

static bool recall(struct zwk_gsi *gsi, u32 *recent, u32 value)
{
	u32 *slot = &recent[hash_32(value, ilog2(ZWK_RECENT))];
	bool found;

	spin_lock(&gsi->lock);
	found = *slot == value;
	if (found)
		*slot = 0;
	spin_unlock(&gsi->lock);
	return found;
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

static void send_req(struct zwk_device *device, struct cm_req_msg *req, const struct in6_addr *to)
{
	struct zwk_qp *qp = find_rc_qp(device, IBA_GET(CM_REQ_LOCAL_QPN, req));
	u32 id = IBA_GET(CM_REQ_LOCAL_COMM_ID, req);
	struct zwk_gsi *gsi = device->gsi;

	if (!qp)
		return;
	spin_lock(&gsi->lock);
	if (qp->ibcm.state != ZWK_IBCM_CONNECTED) {
		hash_del(&qp->ibcm.node);
		hash_add(gsi->connecting, &qp->ibcm.node, id);
		qp->ibcm.state = ZWK_IBCM_CALLING;
		qp->ibcm.local_id = id;
		qp->ibcm.peer = *to;
		qp->ibcm.token = 0;
	}
	spin_unlock(&gsi->lock);
	zwk_qp_put(qp);
}

/* Returns the token to send along, or 0. */
static u64 send_rep(struct zwk_device *device, struct cm_rep_msg *rep, const struct in6_addr *to)
{
	struct zwk_qp *qp = find_rc_qp(device, IBA_GET(CM_REP_LOCAL_QPN, rep));
	struct zwk_gsi *gsi = device->gsi;
	u64 token = 0;

	if (!qp)
		return 0;
	spin_lock(&gsi->lock);
	/* Another user may name the QP, but rdma_cm draws the PSN at random. */
	if (qp->ibcm.state != ZWK_IBCM_CALLING && ipv6_addr_equal(&qp->ibcm.peer, to) &&
	    qp->ibcm.psn == IBA_GET(CM_REP_STARTING_PSN, rep))
		token = qp->ibcm.token;
	if (qp->ibcm.state != ZWK_IBCM_CONNECTED) {
		hash_del(&qp->ibcm.node);
		qp->ibcm.state = ZWK_IBCM_CONNECTED;
		qp->ibcm.passive = true;
		qp->ibcm.local_id = IBA_GET(CM_REP_LOCAL_COMM_ID, rep);
		qp->ibcm.remote_id = IBA_GET(CM_REP_REMOTE_COMM_ID, rep);
		qp->ibcm.peer = *to;
		qp->ibcm.token = token;
		hash_add(gsi->connecting, &qp->ibcm.node, qp->ibcm.local_id);
	}
	spin_unlock(&gsi->lock);
	zwk_qp_put(qp);
	return token;
}

static struct zwk_qp *find_connecting(struct zwk_gsi *gsi, u32 id, bool passive)
{
	struct zwk_qp *qp;

	lockdep_assert_held(&gsi->lock);
	hash_for_each_possible(gsi->connecting, qp, ibcm.node, id)
		if (qp->ibcm.local_id == id && qp->ibcm.passive == passive)
			return qp;
	return NULL;
}

/* Without a TCP connection it would miss its peer's end, so it does not wait for one for ever. */
static void establish(struct zwk_qp *qp)
{
	hash_del(&qp->ibcm.node);
	qp->ibcm.due = ktime_get_ns() + ZW_STARTUP_TIME * ZW_MSEC;
	zwk_wake_at(qp, qp->ibcm.due);
	/* It has looked too early to tell of its end. The lock orders that look against this. */
	if (READ_ONCE(qp->ibcm.lost) || READ_ONCE(qp->core.state) >= ZW_CLOSING)
		zwk_wake(qp);
}

static void send_rtu(struct zwk_gsi *gsi, struct cm_rtu_msg *rtu)
{
	struct zwk_qp *qp;

	spin_lock(&gsi->lock);
	qp = find_connecting(gsi, IBA_GET(CM_RTU_LOCAL_COMM_ID, rtu), false);
	if (qp) {
		establish(qp);
		qp->ibcm.state = ZWK_IBCM_CONNECTED;
		qp->ibcm.remote_id = IBA_GET(CM_RTU_REMOTE_COMM_ID, rtu);
		qp->ibcm.token = 0;
	}
	spin_unlock(&gsi->lock);
}

void zwk_ibcm_sending(struct zwk_device *device, struct zwk_mad *out, const struct in6_addr *to)
{
	void *message = &out->mad;

	if (is_cm(message, CM_REQ_ATTR_ID))
		send_req(device, message, to);
	else if (is_cm(message, CM_REP_ATTR_ID))
		out->token = cpu_to_be64(send_rep(device, message, to));
	else if (is_cm(message, CM_RTU_ATTR_ID))
		send_rtu(device->gsi, message);
}

/* Only once: ib_cm repeats a DREP for each DREQ, and the peer may be doing the same. */
bool zwk_ibcm_follow(struct zwk_device *device, struct ib_mad *mad)
{
	u64 transaction = be64_to_cpu(mad->mad_hdr.tid);
	struct cm_drep_msg *drep = (void *)mad;
	u32 local_id = IBA_GET(CM_DREP_LOCAL_COMM_ID, drep);

	if (!is_cm(mad, CM_DREP_ATTR_ID) || transaction >> QPN_BITS != OWN_TRANSACTION ||
	    !recall(device->gsi, device->gsi->told, local_id))
		return false;
	make_dreq(mad, local_id, local_id, IBA_GET(CM_DREP_REMOTE_COMM_ID, drep),
		  transaction & GENMASK(QPN_BITS - 1, 0));
	return true;
}

static void receive_rep(struct zwk_gsi *gsi, struct cm_rep_msg *rep, u64 token,
			const struct in6_addr *from)
{
	struct zwk_qp *qp;

	spin_lock(&gsi->lock);
	qp = find_connecting(gsi, IBA_GET(CM_REP_REMOTE_COMM_ID, rep), false);
	if (qp && ipv6_addr_equal(&qp->ibcm.peer, from))
		qp->ibcm.token = token;
	spin_unlock(&gsi->lock);
}

static void receive_rtu(struct zwk_gsi *gsi, struct cm_rtu_msg *rtu)
{
	struct zwk_qp *qp;

	spin_lock(&gsi->lock);
	qp = find_connecting(gsi, IBA_GET(CM_RTU_REMOTE_COMM_ID, rtu), true);
	if (qp && qp->ibcm.remote_id == IBA_GET(CM_RTU_LOCAL_COMM_ID, rtu))
		establish(qp);
	spin_unlock(&gsi->lock);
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

/* A TCP connection proves as much as the RTU, which may be behind the peer's FIN. */
static bool is_established(const struct zwk_ibcm *ibcm)
{
	return ibcm->due || (ibcm->passive && ibcm->met);
}

/*
 * A DREQ could overtake the last completions, which come by TCP. If the connection has ended
 * too, the QP's own DREQ follows them.
 */
static bool receive_dreq(struct zwk_device *device, struct cm_dreq_msg *dreq)
{
	struct zwk_qp *qp = find_rc_qp(device, IBA_GET(CM_DREQ_REMOTE_QPN_EECN, dreq));
	struct zwk_ibcm ibcm;
	bool lost = false;

	if (!qp)
		return true;
	ibcm = snapshot(qp);
	if (ibcm.state == ZWK_IBCM_CONNECTED &&
	    ibcm.local_id == IBA_GET(CM_DREQ_REMOTE_COMM_ID, dreq) &&
	    ibcm.remote_id == IBA_GET(CM_DREQ_LOCAL_COMM_ID, dreq)) {
		zwk_qp_lock(qp);
		zwk_sched_run(qp);
		ibcm = snapshot(qp);
		lost = ibcm.lost && is_established(&ibcm);
		zwk_qp_unlock(qp);
	}
	zwk_qp_put(qp);
	return !lost;
}

bool zwk_ibcm_receiving(struct zwk_device *device, struct zwk_mad *in, const struct in6_addr *from)
{
	void *message = &in->mad;

	if (is_cm(message, CM_REQ_ATTR_ID))
		remember(device->gsi, device->gsi->callers,
			 IBA_GET(CM_REQ_LOCAL_QPN, (struct cm_req_msg *)message));
	else if (is_cm(message, CM_REP_ATTR_ID))
		receive_rep(device->gsi, message, be64_to_cpu(in->token), from);
	else if (is_cm(message, CM_RTU_ATTR_ID))
		receive_rtu(device->gsi, message);
	return !is_cm(message, CM_DREQ_ATTR_ID) || receive_dreq(device, message);
}

enum zwk_caller zwk_ibcm_pair(struct zwk_qp *qp, u32 rq_psn)
{
	struct zw_greeting *greeting = &qp->direct.pairing.greeting;
	enum zwk_caller caller = ZWK_EITHER_CALLS;
	struct zwk_gsi *gsi = qp->device->gsi;
	struct zwk_ibcm *ibcm = &qp->ibcm;
	bool called;

	if (!gsi || qp->core.type != ZW_RC)
		return caller;
	called = recall(gsi, gsi->callers, greeting->to);
	spin_lock(&gsi->lock);
	if (ibcm->state == ZWK_IBCM_CALLING && ibcm->token &&
	    ipv6_addr_equal(&ibcm->peer, &qp->direct.remote)) {
		greeting->echo = ibcm->token;
		caller = ZWK_WE_CALL;
	} else if (ibcm->state == ZWK_IBCM_NONE && called) {
		ibcm->token = greeting->token;
		ibcm->psn = rq_psn;
		ibcm->peer = qp->direct.remote;
		caller = ZWK_PEER_CALLS;
	}
	spin_unlock(&gsi->lock);
	return caller;
}

bool zwk_ibcm_manages(struct zwk_qp *qp)
{
	struct zwk_ibcm ibcm;

	if (!qp->device->roce || qp->ibcm.left)
		return false;
	ibcm = snapshot(qp);
	return ibcm.state != ZWK_IBCM_NONE && ipv6_addr_equal(&ibcm.peer, &qp->direct.remote);
}

/* Returns false if it is too early. Destroying the id then sends a REJ, as on an adapter. */
static bool tell_of_loss(struct zwk_qp *qp)
{
	u64 transaction = OWN_TRANSACTION << QPN_BITS | qp->core.attr.dest_qp_num;
	struct zwk_ibcm ibcm = snapshot(qp);
	struct ib_mad mads[2], *next = mads;

	if (!is_established(&ibcm))
		return false;
	qp->ibcm.lost = false;
	/* Or the program might miss its first event. */
	if (ibcm.passive)
		make_rtu(next++, ibcm.remote_id, ibcm.local_id);
	make_dreq(next++, transaction, ibcm.remote_id, ibcm.local_id, qp->ib->qp_num);
	remember(qp->device->gsi, qp->device->gsi->told, ibcm.local_id);
	zwk_gsi_receive(qp->device, mads, next - mads);
	return true;
}

void zwk_ibcm_prepare(struct zwk_qp *qp)
{
	/* Our only call failed, but the peer's has come in time. */
	if (qp->ibcm.lost && !tell_of_loss(qp)) {
		qp->ibcm.lost = false;
		qp->ibcm.left = false;
	}
	qp->core.setup.from_cm = zwk_ibcm_manages(qp);
}

void zwk_ibcm_lose(struct zwk_qp *qp)
{
	if (!zwk_ibcm_manages(qp))
		return;
	qp->ibcm.met = qp->core.setup.from_cm;
	zw_qp_leave_cm(&qp->core, ktime_get_ns());
	qp->ibcm.lost = true;
	qp->ibcm.left = true;
}

bool zwk_ibcm_is_overdue(struct zwk_qp *qp)
{
	u64 due = zwk_ibcm_manages(qp) ? snapshot(qp).due : 0;

	if (due <= ktime_get_ns())
		return due;
	zwk_wake_at(qp, due);
	return false;
}

void zwk_ibcm_advance(struct zwk_qp *qp)
{
	u64 due;

	if (!qp->ibcm.lost)
		return;
	/* A QP that is being reset or destroyed gets no later chance. */
	due = qp->wq.discarding ? 0 : zw_qp_disconnect_due(&qp->core, ktime_get_ns());
	if (due)
		zwk_wake_at(qp, due);
	else
		tell_of_loss(qp);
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
