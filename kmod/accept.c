// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The program's answer to a request that iw_cm has passed on.
 *
 * iw_cm may drop a request without telling us, so it is given the caller's number
 * rather than a pointer, and an unanswered caller goes away by itself.
 */
#include "caller.h"
#include "cm.h"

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

	zwk_cm_hold(qp, id);
	/* iw_cm set memory aside for this, so it cannot fail. */
	id->event_handler(id, &event);
}

int zwk_accept(struct iw_cm_id *id, struct iw_cm_conn_param *param)
{
	struct zwk_caller *caller = zwk_caller_claim((unsigned long)id->provider_data);
	struct handover handover;
	struct zw_mpa_params wishes;
	bool watched = false;
	struct zwk_qp *qp;
	int err;

	if (!caller)
		return zwk_refuse(id->device, -ETIMEDOUT,
				  "a connection was accepted too late");
	qp = zwk_cm_lock_qp(id, param, &wishes);
	err = PTR_ERR_OR_ZERO(qp);
	if (!err) {
		err = zwk_caller_accept(caller, qp, &wishes);
		/* The kernel answers once, and from within iw_cm's handler. */
		watched = !err && !zwk_qp_is_kernel(qp);
		if (watched)
			watch(id, &handover);
		if (err)
			zwk_record_unconnected(qp, ZWK_STARTUP_FAILED, err);
		else
			announce(qp, id);
		zwk_cm_unlock_qp(qp);
	}
	/* After a failed accept, iw_cm passes on no rejection. */
	zwk_caller_dismiss(caller, NULL, 0);
	/* Until iw_cm has taken the event, a second answer would make it BUG(). */
	if (watched)
		wait_for_completion(&handover.taken);
	return err;
}

int zwk_reject(struct iw_cm_id *id, const void *private_data, u8 length)
{
	struct zwk_caller *caller;

	if (zwk_connect_report_success(id))
		return 0;
	caller = zwk_caller_claim((unsigned long)id->provider_data);
	return caller ? zwk_caller_dismiss(caller, private_data, length) : 0;
}
