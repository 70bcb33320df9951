// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Connecting through iw_cm, driven by the QP's engine. */
#include "cm.h"
#include "dial.h"
#include "engine.h"

int zwk_connect(struct iw_cm_id *id, struct iw_cm_conn_param *param)
{
	struct zwk_route route = {
		.net = zwk_cm_net(id),
		.local = id->local_addr,
		.remote = id->m_remote_addr,
		.traffic_class = id->tos,
	};
	struct zw_wishes wishes;
	struct zwk_qp *qp = zwk_cm_lock_qp(id, param, &wishes);
	int err;

	if (IS_ERR(qp))
		return PTR_ERR(qp);
	err = zwk_dial_start(qp, &route, &wishes);
	if (err) {
		zwk_record_unconnected(qp, ZWK_STARTUP_FAILED, err);
	} else {
		zwk_cm_hold(qp, id);
		/* On a local path, the request can leave at once. */
		zwk_engine_run(qp);
	}
	zwk_cm_unlock_qp(qp);
	return err;
}

static int take_reply(struct zwk_dial *dial, struct iw_cm_event *event)
{
	int err = zwk_cm_check_startup(&dial->peer, dial->result,
				       &dial->route.remote);

	if (err)
		return err;
	zwk_cm_describe(event, &dial->peer);
	return dial->result == ZW_STARTUP_REJECTED ? -ECONNREFUSED :
						     zwk_dial_establish(dial);
}

void zwk_connect_advance(struct zwk_qp *qp)
{
	struct iw_cm_id *id = qp->cm_id;
	struct iw_cm_event event = {
		.event = IW_CM_EVENT_CONNECT_REPLY,
		.local_addr = id->m_local_addr,
		.remote_addr = id->m_remote_addr,
	};
	int ret = zwk_dial_advance(qp->dial);

	if (ret == ZWK_DIAL_PENDING)
		return;
	event.status = ret ?: take_reply(qp->dial, &event);
	if (event.status)
		zwk_record_unconnected(qp, qp->dial->result == ZW_STARTUP_REJECTED ?
				       ZWK_REJECTED : ZWK_STARTUP_FAILED, event.status);

	/* Only the copy of private data can fail, and iw_cm waits for an answer. */
	if (id->event_handler(id, &event)) {
		event.private_data_len = 0;
		event.status = event.status ?: -ENOMEM;
		id->event_handler(id, &event);
		if (qp->link)
			zwk_engine_close(qp, ZWK_NOW);
	}
	if (event.status)
		zwk_cm_release(qp);
	zwk_dial_end(qp);
}
