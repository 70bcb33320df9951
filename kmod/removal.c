// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Fails a device's QPs when its link goes down, or the device itself goes. */
#include "link.h"
#include "removal.h"

/* TCP rides out a loss of carrier that is shorter than this. */
#define CARRIER_TIME	(2 * HZ)

#define for_each_qp(qp, device, number) \
	for (number = 0; (qp = zwk_qp_next(device, &number)); zwk_qp_put(qp))

static bool needs_the_link(const struct zwk_qp *qp)
{
	enum zw_service service = qp->core.setup.service;

	return qp->link || qp->dial ||
	       (qp->state >= IB_QPS_RTR && service != ZW_IWARP && service != ZW_DATAGRAM);
}

static void sever(struct zwk_qp *qp)
{
	if (qp->core.state < ZW_CLOSING || zw_qp_may_restart(&qp->core))
		zwk_qp_raise(qp, IB_EVENT_QP_FATAL);
	if (qp->link)
		qp->link->severed = true;
	zwk_engine_close(qp, ZWK_ABRUPT);
	zwk_engine_run(qp);
}

void zwk_outage_work(struct work_struct *item)
{
	struct zwk_device *device = container_of(item, struct zwk_device, outage.work);
	unsigned long number;
	struct zwk_qp *qp;

	for_each_qp(qp, device, number) {
		zwk_engine_lock(qp);
		if (needs_the_link(qp))
			sever(qp);
		zwk_engine_unlock(qp);
		cond_resched();
	}
}

void zwk_outage_review(struct zwk_device *device)
{
	if (!netif_running(device->netdev))
		mod_delayed_work(zwk_task_queue, &device->outage, 0);
	else if (!device->active)
		queue_delayed_work(zwk_task_queue, &device->outage, CARRIER_TIME);
	else
		cancel_delayed_work(&device->outage);
}

/*
 * ib_core tells a driver nothing before it has its clients destroy their objects. But
 * it tells the clients newest first, and zwarp is newer than uverbs and rdma_cm.
 */
static void device_is_going(struct ib_device *ibdev, void *data)
{
	struct zwk_device *device = zwk_device(ibdev);
	unsigned long number, deadline;
	struct zwk_qp *qp;

	WRITE_ONCE(device->gone, true);
	for_each_qp(qp, device, number) {
		zwk_engine_lock(qp);
		sever(qp);
		zwk_engine_unlock(qp);
		cond_resched();
	}
	/* They wait for their lent pages all at once. */
	deadline = jiffies + ZWK_STOP_TIME;
	for_each_qp(qp, device, number) {
		zwk_engine_lock(qp);
		zwk_engine_stop_by(qp, deadline);
		zwk_engine_unlock(qp);
		cond_resched();
	}
}

static int device_has_come(struct ib_device *ibdev)
{
	if (ibdev->ops.owner != THIS_MODULE)
		return -EOPNOTSUPP;
	/* A device that moves to another namespace goes, and comes again. */
	WRITE_ONCE(zwk_device(ibdev)->gone, false);
	return 0;
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = device_has_come,
	.remove = device_is_going,
};

int zwk_removal_init(void)
{
	return ib_register_client(&client);
}

void zwk_removal_exit(void)
{
	ib_unregister_client(&client);
}
