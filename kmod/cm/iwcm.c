// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Connecting through iw_cm.
 *
 * While iw_cm waits for a reply (CONN_SENT), destroying the id blocks, and a program that
 * calls rdma_reject() on it first makes iw_cm BUG(). So iw_cm is told at once that the
 * connect has succeeded, and that event is kept from rdma_cm. To destroy the id or disconnect
 * then closes the QP, which ends the attempt.
 *
 * The true reply must still reach rdma_cm from iw_cm's worker, since only that is safe
 * against the id's destruction. An established id has two ways into that worker:
 *
 * - A failure goes as CLOSE, which leaves the id idle, as a failed reply does.
 * - A success goes as CONNECT_REQUEST. The id does not listen, so iw_cm leaves it as it
 *   is, and has us reject the request. Only then does the QP get its connection.
 *
 * Either event may be dropped, so neither owns anything. The QP keeps qp->active until the
 * worker has come for it, or the QP is closed.
 */
#include "core/qp_state.h"
#include "core/waits.h"
#include "kmod/base/params.h"
#include "kmod/cm/active.h"
#include "kmod/cm/iwcm.h"
#include "kmod/cm/passive.h"
#include "kmod/sched/progress.h"
#include "kmod/sched/wake.h"

/* rdma_cm's, which is the same for every connect. */
static iw_cm_handler reply_handler;

struct reply {
	struct iw_cm_event event;
	u8 private_data[U8_MAX];
};

bool zwk_cm_shares_address(const struct net_device *netdev, const struct rdma_dev_addr *interface)
{
	return netdev->addr_len &&
	       !memcmp(netdev->dev_addr, interface->src_dev_addr, netdev->addr_len);
}

int zwk_cm_interface(const struct iw_cm_id *id)
{
	const struct net_device *netdev = zwk_device(id->device)->netdev;
	struct rdma_dev_addr owner = { .net = zwk_cm_net(id) };

	if (!rdma_translate_ip((const struct sockaddr *)&id->local_addr, &owner) &&
	    zwk_cm_shares_address(netdev, &owner))
		return owner.bound_dev_if;
	return netdev->ifindex;
}

/* The number is only a number: rdma_cm has not checked whose it is. */
static bool may_connect(const struct iw_cm_id *id, const struct zwk_qp *qp)
{
	if (zwk_qp_is_ulp(qp))
		return zwk_cm_owner(id)->qp == qp->ib;
	return zwk_owner_is_calling(&qp->owner);
}

static int check_param(const struct iw_cm_id *id, struct zwk_qp *qp,
		       const struct iw_cm_conn_param *param)
{
	struct ib_device *ibdev = qp->ib->device;

	if (READ_ONCE(qp->device->gone))
		return zwk_refuse(ibdev, -ENODEV, "cannot connect while it is being removed");
	if (!may_connect(id, qp))
		return zwk_refuse(ibdev, -EPERM, "QP %u belongs to another user",
				  param->qpn);
	if (param->ird > ZW_MAX_READS || param->ord > ZW_MAX_READS ||
	    param->private_data_len > ZW_PRIVATE_MAX)
		return zwk_refuse(ibdev, -EINVAL,
				  "a connection has at most %d Reads and %d private bytes",
				  ZW_MAX_READS, ZW_PRIVATE_MAX);
	if (qp->cm_id || !zw_qp_is_connectable(&qp->core))
		return zwk_refuse(ibdev, -EINVAL,
				  "QP %u is connected, not RC, or not in INIT or RTR",
				  param->qpn);
	return 0;
}

static void unlock_and_put(struct zwk_qp *qp)
{
	zwk_qp_unlock(qp);
	zwk_qp_put(qp);
}

/* Finds and locks the QP that a connect or accept names, if it may be used. */
static struct zwk_qp *lock_named_qp(struct iw_cm_id *id,
				    const struct iw_cm_conn_param *param,
				    struct zw_mpa_params *params)
{
	struct zwk_qp *qp = zwk_qp_find(param->qpn);
	int err;

	if (!qp)
		return zwk_refuse(id->device, ERR_PTR(-EINVAL), "there is no QP %u", param->qpn);
	zwk_qp_lock(qp);
	err = check_param(id, qp, param);
	if (err) {
		unlock_and_put(qp);
		return ERR_PTR(err);
	}
	*params = (struct zw_mpa_params) {
		.private_data = param->private_data,
		.private_length = param->private_data_len,
		.ird = param->ird,
		.ord = param->ord,
		.revision = 2,
	};
	zwk_params(params);
	params->early &= !zwk_qp_is_ulp(qp);
	return qp;
}

int zwk_cm_check_startup(const struct zw_startup *peer, int result,
			 const struct sockaddr_storage *remote)
{
	if (result == ZW_STARTUP_MALFORMED) {
		pr_notice_ratelimited("%pISpc does not speak MPA revision 1 or 2\n",
				      remote);
		return -EPROTO;
	}
	if (!zw_private_data_overflows(peer))
		return 0;
	pr_notice_ratelimited("%pISpc sent %u private bytes, of which rdma_cm can pass only %u\n",
			      remote, peer->private_length, ZW_CM_PRIVATE_MAX);
	return result == ZW_STARTUP_REJECTED ? 0 : -EMSGSIZE;
}

void zwk_cm_describe(struct iw_cm_event *event, const struct zw_startup *peer)
{
	event->private_data = peer->private_length ? (void *)peer->private_data :
						     NULL;
	event->private_data_len = min_t(u16, peer->private_length, ZW_CM_PRIVATE_MAX);
	event->ird = peer->ird;
	event->ord = peer->ord;
}

/* From now on, @id is owed an event. */
static void hold_id(struct zwk_qp *qp, struct iw_cm_id *id)
{
	lockdep_assert_held(&qp->sched.lock);
	id->add_ref(id);
	qp->cm_id = id;
}

static void release_id(struct zwk_qp *qp)
{
	lockdep_assert_held(&qp->sched.lock);
	qp->cm_id->rem_ref(qp->cm_id);
	qp->cm_id = NULL;
}

/* iw_cm set memory aside for each of a connect's three events, so this cannot fail. */
static void post(struct iw_cm_id *id, enum iw_cm_event_type type, int status, void *data)
{
	struct iw_cm_event event = {
		.event = type,
		.status = status,
		.local_addr = id->m_local_addr,
		.remote_addr = id->m_remote_addr,
		.provider_data = data,
	};

	id->event_handler(id, &event);
}

static void fail(struct zwk_qp *qp, int err)
{
	zwk_history_unconnected(qp, qp->active->core.result == ZW_STARTUP_REJECTED ?
			       ZWK_REJECTED : ZWK_STARTUP_FAILED, err);
	qp->active->posted = ZWK_POSTED_FAILURE;
	post(qp->cm_id, IW_CM_EVENT_CLOSE, err, NULL);
}

static void give_up(struct zwk_qp *qp)
{
	release_id(qp);
	zwk_active_end(qp);
}

static void take_reply(struct zwk_qp *qp, int err)
{
	struct zwk_active *active = qp->active;

	/* The core has judged it, and this logs why. */
	if (!active->posted && active->core.result != ZW_STARTUP_MORE)
		zwk_cm_check_startup(&active->core.peer, active->core.result,
				     &active->route.remote);
	if (err)
		return fail(qp, err);
	active->posted = ZWK_POSTED_SUCCESS;
	post(qp->cm_id, IW_CM_EVENT_CONNECT_REQUEST, 0, qp->cm_id);
}

static void advance_connect(struct zwk_qp *qp)
{
	struct zwk_active *active = qp->active;

	if (active->posted != ZWK_POSTED_FAILURE) {
		int ret = zwk_active_advance(active);

		if (ret != -EINPROGRESS)
			take_reply(qp, ret);
	}
	if (qp->core.state != ZW_IDLE)
		give_up(qp);
}

/* NULL if the QP has been closed or destroyed, and so has let go of @id. */
static struct zwk_qp *lock_qp_of(struct iw_cm_id *id)
{
	struct zwk_qp *qp = zwk_qp_find((unsigned long)id->provider_data);

	if (!qp)
		return NULL;
	zwk_qp_lock(qp);
	if (qp->cm_id == id)
		return qp;
	unlock_and_put(qp);
	return NULL;
}

static void copy_reply(struct reply *reply, const struct zwk_active *active)
{
	struct iw_cm_event *event = &reply->event;

	zwk_cm_describe(event, &active->core.peer);
	if (event->private_data)
		event->private_data = memcpy(reply->private_data, event->private_data,
					     event->private_data_len);
}

/* Returns nonzero if rdma_cm has destroyed its id, and wants @id destroyed too. */
static int report(struct iw_cm_id *id, struct reply *reply)
{
	reply->event.event = IW_CM_EVENT_CONNECT_REPLY;
	reply->event.local_addr = id->local_addr;
	reply->event.remote_addr = id->remote_addr;
	id->cm_handler = READ_ONCE(reply_handler);
	return id->cm_handler(id, &reply->event);
}

static int report_failure(struct iw_cm_id *id, struct iw_cm_event *event)
{
	struct reply reply = { .event.status = event->status };
	struct zwk_qp *qp = lock_qp_of(id);

	if (qp) {
		if (qp->active->core.result == ZW_STARTUP_REJECTED)
			copy_reply(&reply, qp->active);
		give_up(qp);
		unlock_and_put(qp);
	}
	return report(id, &reply);
}

static bool establish(struct zwk_qp *qp, struct reply *reply)
{
	int err;

	if (qp->active->posted != ZWK_POSTED_SUCCESS || qp->core.state != ZW_IDLE)
		return false;
	err = zwk_active_establish(qp->active);
	if (err) {
		fail(qp, err);
		return false;
	}
	copy_reply(reply, qp->active);
	zwk_active_end(qp);
	zwk_sched_run(qp);
	return true;
}

static int destroy_id(struct iw_cm_id *id, struct iw_cm_event *event)
{
	return -ECONNABORTED;
}

/* Only a handler can have iw_cm destroy the id, so the CLOSE that follows does it. */
static void abandon(struct iw_cm_id *id)
{
	struct zwk_qp *qp = lock_qp_of(id);

	id->cm_handler = destroy_id;
	if (!qp)
		return;
	zwk_sched_close(qp, ZWK_ABRUPT);
	zwk_sched_run(qp);
	unlock_and_put(qp);
}

/* For each request that is rejected. Returns false if it is a real one. */
static bool report_success(struct iw_cm_id *request)
{
	struct iw_cm_id *id = request->provider_data;
	struct reply reply = {};
	struct zwk_qp *qp;
	bool established;

	/* A request's id inherits the handler of the id that it came to. */
	if (request->cm_handler != report_failure)
		return false;
	qp = lock_qp_of(id);
	if (!qp)
		return true;
	established = establish(qp, &reply);
	unlock_and_put(qp);
	if (established && report(id, &reply))
		abandon(id);
	return true;
}

static int hide_early_reply(struct iw_cm_id *id, struct iw_cm_event *event)
{
	id->cm_handler = report_failure;
	if (event->provider_data)
		complete(event->provider_data);
	return 0;
}

static void reply_early(struct zwk_qp *qp, struct iw_cm_id *id, struct completion *taken)
{
	hold_id(qp, id);
	WRITE_ONCE(reply_handler, id->cm_handler);
	id->cm_handler = hide_early_reply;
	id->provider_data = (void *)(unsigned long)qp->ib->qp_num;
	post(id, IW_CM_EVENT_CONNECT_REPLY, 0, taken);
}

int zwk_connect(struct iw_cm_id *id, struct iw_cm_conn_param *param)
{
	struct zwk_route route = {
		.net = zwk_cm_net(id),
		.local = id->local_addr,
		.remote = id->m_remote_addr,
		.ifindex = zwk_cm_interface(id),
		.traffic_class = id->tos,
	};
	DECLARE_COMPLETION_ONSTACK(taken);
	struct zw_mpa_params params;
	struct zwk_qp *qp;
	bool watched;
	int err;

	qp = lock_named_qp(id, param, &params);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	err = zwk_active_start(qp, ZW_CONNECT_CM, &route, &params);
	/* The kernel rejects no connect of its own, and may be in iw_cm's worker. */
	watched = !err && !zwk_qp_is_ulp(qp);
	if (err) {
		zwk_history_unconnected(qp, ZWK_STARTUP_FAILED, err);
	} else {
		/* This host's iwpmd has asked already. */
		if (zwk_sock_port(&route.remote) != zwk_sock_port(&id->remote_addr))
			qp->active->core.query.over = true;
		reply_early(qp, id, watched ? &taken : NULL);
		/* On a local path, the request can leave at once. */
		zwk_sched_run(qp);
	}
	unlock_and_put(qp);
	/* Until this returns, the program can make no other call on the id. */
	if (watched)
		wait_for_completion(&taken);
	return err;
}

/* Tells iw_cm that the connection has ended, if there was one. */
static void closed(struct zwk_qp *qp)
{
	struct iw_cm_event event = { .event = IW_CM_EVENT_CLOSE };
	u64 due;

	if (!qp->cm_id)
		return;
	/* It had not begun, and so fails. */
	if (qp->active)
		return advance_connect(qp);
	due = zw_qp_disconnect_due(&qp->core, ktime_get_ns());
	if (due)
		return zwk_wake_at(qp, due);
	/* iw_cm set memory aside for this, so it cannot fail. */
	qp->cm_id->event_handler(qp->cm_id, &event);
	release_id(qp);
}

static bool advance(struct zwk_qp *qp)
{
	if (qp->active)
		advance_connect(qp);
	return false;
}

const struct zwk_transport zwk_iwcm_transport = {
	.advance = advance,
	.closed = closed,
};

struct handover {
	iw_cm_handler handler;
	struct completion taken;
};

static int taken(struct iw_cm_id *id, struct iw_cm_event *event)
{
	struct handover *handover = id->provider_data;

	id->cm_handler = handover->handler;
	id->provider_data = NULL;
	complete(&handover->taken);
	return id->cm_handler(id, event);
}

static void watch(struct iw_cm_id *id, struct handover *handover)
{
	handover->handler = id->cm_handler;
	init_completion(&handover->taken);
	id->provider_data = handover;
	id->cm_handler = taken;
}

static void announce(struct zwk_qp *qp, struct iw_cm_id *id)
{
	struct iw_cm_event event = {
		.event = IW_CM_EVENT_ESTABLISHED,
		.ird = qp->core.negotiated.ord,
		.ord = qp->core.negotiated.ird,
	};

	hold_id(qp, id);
	/* iw_cm set memory aside for this, so it cannot fail. */
	id->event_handler(id, &event);
}

/*
 * iw_cm may drop a request without telling us, so it is given the passive side's number
 * rather than a pointer, and one that gets no answer goes away by itself.
 */
int zwk_accept(struct iw_cm_id *id, struct iw_cm_conn_param *param)
{
	struct zwk_passive *passive = zwk_passive_claim((unsigned long)id->provider_data);
	struct handover handover;
	struct zw_mpa_params params;
	bool watched = false;
	struct zwk_qp *qp;
	int err;

	if (!passive)
		return zwk_refuse(id->device, -ETIMEDOUT,
				  "a connection was accepted too late");
	qp = lock_named_qp(id, param, &params);
	err = PTR_ERR_OR_ZERO(qp);
	if (!err) {
		err = zwk_passive_accept(passive, qp, &params);
		/* The kernel answers once, and from within iw_cm's handler. */
		watched = !err && !zwk_qp_is_ulp(qp);
		if (watched)
			watch(id, &handover);
		if (err)
			zwk_history_unconnected(qp, ZWK_STARTUP_FAILED, err);
		else
			announce(qp, id);
		unlock_and_put(qp);
	}
	/* After a failed accept, iw_cm passes on no rejection. */
	zwk_passive_end(passive, NULL, 0);
	/* Until iw_cm has taken the event, a second answer would make it BUG(). */
	if (watched)
		wait_for_completion(&handover.taken);
	return err;
}

int zwk_reject(struct iw_cm_id *id, const void *private_data, u8 length)
{
	struct zwk_passive *passive;

	if (report_success(id))
		return 0;
	passive = zwk_passive_claim((unsigned long)id->provider_data);
	return passive ? zwk_passive_end(passive, private_data, length) : 0;
}
