// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What connecting and accepting have in common. */
#include "../core/policy.h"
#include "cm.h"
#include "cq.h"
#include "engine.h"
#include "settings.h"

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
	if (zwk_qp_is_kernel(qp))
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
	if (qp->cm_id || qp->core.setup.transport != ZW_IWARP ||
	    (qp->state != IB_QPS_INIT && qp->state != IB_QPS_RTR))
		return zwk_refuse(ibdev, -EINVAL,
				  "QP %u is connected, not RC, or not in INIT or RTR",
				  param->qpn);
	return 0;
}

struct zwk_qp *zwk_cm_lock_qp(struct iw_cm_id *id,
			      const struct iw_cm_conn_param *param,
			      struct zw_mpa_params *wishes)
{
	struct zwk_qp *qp = zwk_qp_find(param->qpn);
	int err;

	if (!qp)
		return zwk_refuse(id->device, ERR_PTR(-EINVAL), "there is no QP %u", param->qpn);
	zwk_engine_lock(qp);
	err = check_param(id, qp, param);
	if (err) {
		zwk_cm_unlock_qp(qp);
		return ERR_PTR(err);
	}
	*wishes = (struct zw_mpa_params) {
		.private_data = param->private_data,
		.private_length = param->private_data_len,
		.ird = param->ird,
		.ord = param->ord,
		.revision = 2,
	};
	zwk_settings(wishes);
	wishes->early &= !zwk_qp_is_kernel(qp);
	return qp;
}

void zwk_cm_unlock_qp(struct zwk_qp *qp)
{
	zwk_engine_unlock(qp);
	zwk_qp_put(qp);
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

void zwk_cm_hold(struct zwk_qp *qp, struct iw_cm_id *id)
{
	lockdep_assert_held(&qp->lock);
	id->add_ref(id);
	qp->cm_id = id;
}

void zwk_cm_release(struct zwk_qp *qp)
{
	lockdep_assert_held(&qp->lock);
	qp->cm_id->rem_ref(qp->cm_id);
	qp->cm_id = NULL;
}

static bool awaits_poll(struct zwk_qp *qp)
{
	u32 pause = zw_disconnect_pause(&qp->core, jiffies_to_msecs(jiffies - qp->flushed_at));

	/* A kernel consumer drains its QP before it destroys it. */
	if (!pause || zwk_qp_is_kernel(qp) ||
	    !(zwk_cq_holds(zwk_cq(qp->ib->send_cq), qp->send_cq_end) ||
	      zwk_cq_holds(zwk_cq(qp->ib->recv_cq), qp->recv_cq_end)))
		return false;
	zwk_engine_wake_by(qp, jiffies + msecs_to_jiffies(pause));
	return true;
}

void zwk_cm_closed(struct zwk_qp *qp)
{
	struct iw_cm_event event = { .event = IW_CM_EVENT_CLOSE };

	if (!qp->cm_id)
		return;
	/* It had not begun, and so fails. */
	if (qp->dial)
		return zwk_connect_advance(qp);
	if (awaits_poll(qp))
		return;
	/* iw_cm set memory aside for this, so it cannot fail. */
	qp->cm_id->event_handler(qp->cm_id, &event);
	zwk_cm_release(qp);
}
