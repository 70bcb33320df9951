// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Connecting through iw_cm.
 *
 * While iw_cm waits for a reply (CONN_SENT), destroying the id blocks, and a program that
 * calls rdma_reject() on it first makes iw_cm BUG(). So iw_cm is told at once that the
 * call has succeeded, and that news is kept from rdma_cm. To destroy the id or disconnect
 * then closes the QP, which ends the call.
 *
 * The true reply must still reach rdma_cm from iw_cm's worker, since only that is safe
 * against the id's destruction. An established id has two ways into that worker:
 *
 * - A failure goes as CLOSE, which leaves the id idle, as a failed reply does.
 * - A success goes as CONNECT_REQUEST. The id does not listen, so iw_cm leaves it as it
 *   is, and has us reject the request. Only then does the QP get its link.
 *
 * Either event may be dropped, so neither owns anything. The QP keeps its dial until the
 * worker has come for it, or the QP is closed.
 */
#include "cm.h"
#include "dial.h"
#include "engine.h"

/* rdma_cm's, which is the same for every call. */
static iw_cm_handler reply_handler;

struct reply {
	struct iw_cm_event event;
	u8 private_data[U8_MAX];
};

/* iw_cm set memory aside for each of a call's three events, so this cannot fail. */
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
	zwk_record_unconnected(qp, qp->dial->result == ZW_STARTUP_REJECTED ?
			       ZWK_REJECTED : ZWK_STARTUP_FAILED, err);
	qp->dial->posted = ZWK_POSTED_FAILURE;
	post(qp->cm_id, IW_CM_EVENT_CLOSE, err, NULL);
}

static void give_up(struct zwk_qp *qp)
{
	zwk_cm_release(qp);
	zwk_dial_end(qp);
}

static void take_reply(struct zwk_qp *qp, int err)
{
	struct zwk_dial *dial = qp->dial;

	err = err ?: zwk_cm_check_startup(&dial->peer, dial->result, &dial->route.remote);
	if (!err && dial->result == ZW_STARTUP_REJECTED)
		err = -ECONNREFUSED;
	if (err)
		return fail(qp, err);
	dial->posted = ZWK_POSTED_SUCCESS;
	post(qp->cm_id, IW_CM_EVENT_CONNECT_REQUEST, 0, qp->cm_id);
}

void zwk_connect_advance(struct zwk_qp *qp)
{
	struct zwk_dial *dial = qp->dial;

	if (dial->posted != ZWK_POSTED_FAILURE) {
		int ret = dial->posted ? zwk_dial_wait(dial) : zwk_dial_advance(dial);

		if (ret != ZWK_DIAL_PENDING)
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
	zwk_engine_lock(qp);
	if (qp->cm_id == id)
		return qp;
	zwk_cm_unlock_qp(qp);
	return NULL;
}

static void copy_reply(struct reply *reply, const struct zwk_dial *dial)
{
	struct iw_cm_event *event = &reply->event;

	zwk_cm_describe(event, &dial->peer);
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
		if (qp->dial->result == ZW_STARTUP_REJECTED)
			copy_reply(&reply, qp->dial);
		give_up(qp);
		zwk_cm_unlock_qp(qp);
	}
	return report(id, &reply);
}

static bool establish(struct zwk_qp *qp, struct reply *reply)
{
	int err;

	if (qp->dial->posted != ZWK_POSTED_SUCCESS || qp->core.state != ZW_IDLE)
		return false;
	err = zwk_dial_establish(qp->dial);
	if (err) {
		fail(qp, err);
		return false;
	}
	copy_reply(reply, qp->dial);
	zwk_dial_end(qp);
	zwk_engine_run(qp);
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
	zwk_engine_close(qp, ZWK_ABRUPT);
	zwk_engine_run(qp);
	zwk_cm_unlock_qp(qp);
}

bool zwk_connect_report_success(struct iw_cm_id *request)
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
	zwk_cm_unlock_qp(qp);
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
	zwk_cm_hold(qp, id);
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
	struct zw_mpa_params wishes;
	struct zwk_qp *qp;
	bool watched;
	int err;

	qp = zwk_cm_lock_qp(id, param, &wishes);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	err = zwk_dial_start(qp, &route, &wishes);
	/* The kernel rejects no call of its own, and may be in iw_cm's worker. */
	watched = !err && !zwk_qp_is_kernel(qp);
	if (err) {
		zwk_record_unconnected(qp, ZWK_STARTUP_FAILED, err);
	} else {
		/* This host's iwpmd has asked already. */
		if (zwk_socket_port(&route.remote) != zwk_socket_port(&id->remote_addr))
			zwk_query_end(&qp->dial->query);
		reply_early(qp, id, watched ? &taken : NULL);
		/* On a local path, the request can leave at once. */
		zwk_engine_run(qp);
	}
	zwk_cm_unlock_qp(qp);
	/* Until this returns, the program can make no other call on the id. */
	if (watched)
		wait_for_completion(&taken);
	return err;
}
