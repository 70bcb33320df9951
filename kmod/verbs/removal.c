// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Ends many QPs at once: when their port goes down, or their device goes. */
#include <linux/module.h>
#include <rdma/rdma_cm.h>

#include "core/waits.h"
#include "kmod/base/pools.h"
#include "kmod/device/device.h"
#include "kmod/qp.h"
#include "kmod/queue/qp_table.h"
#include "kmod/sched/sched.h"
#include "kmod/sched/wake.h"
#include "kmod/verbs/removal.h"

static void abort_all(struct zwk_device *device)
{
	unsigned long number;
	struct zwk_qp *qp;

	zwk_for_each_qp(qp, device, number) {
		zwk_wake_for(qp, ZWK_ABORT);
		cond_resched();
	}
}

void zwk_outage_work(struct work_struct *item)
{
	abort_all(container_of(item, struct zwk_device, outage.work));
}

void zwk_outage_review(struct zwk_device *device)
{
	u32 time = zw_outage_time(netif_running(device->netdev));

	if (device->active)
		cancel_delayed_work(&device->outage);
	else
		mod_delayed_work(zwk_cm_wq, &device->outage, msecs_to_jiffies(time));
}

/* One that is being deleted has already left its lower interface, so it leads to no device. */
void zwk_outage_above(const struct net_device *netdev)
{
	unsigned long number;
	struct zwk_qp *qp;

	/* No other kind serves an upper interface. */
	if (!zwk_has_roce_link(dev_net(netdev)))
		return;
	zwk_for_each_qp(qp, NULL, number) {
		if (qp->device->netdev != netdev && net_eq(qp->device->net, dev_net(netdev)) &&
		    READ_ONCE(qp->direct.local.ifindex) == netdev->ifindex)
			zwk_wake_for(qp, ZWK_ABORT);
		cond_resched();
	}
}

/*
 * rdma_cm lets a removal go on just before an id drops its GID, and ib_core then frees the
 * table under it. Both steps are under the lock that any bind takes, so one bind waits them out.
 */
void zwk_await_rdma_cm(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET };
	struct rdma_cm_id *id = rdma_create_id(&init_net, NULL, NULL, RDMA_PS_IPOIB, IB_QPT_UD);

	if (!IS_ERR(id)) {
		rdma_bind_addr(id, (struct sockaddr *)&any);
		rdma_destroy_id(id);
	}
	flush_workqueue(ib_wq);
}

static void renew_client(struct work_struct *item);
static DECLARE_WORK(renewal, renew_client);

static void device_is_going(struct ib_device *ibdev, void *data)
{
	struct zwk_device *device = zwk_device(ibdev);
	unsigned long number, deadline = jiffies + ZWK_STOP_TIME;
	struct zwk_qp *qp;

	/* Then it is the client that goes. A device that is going gets no new one. */
	if (atomic_dec_return(&device->clients) && current_work() == &renewal)
		return;
	WRITE_ONCE(device->gone, true);
	abort_all(device);
	zwk_for_each_qp(qp, device, number) {
		zwk_qp_lock(qp);
		zwk_sched_run(qp);
		zwk_sched_stop_by(qp, deadline);
		zwk_qp_unlock(qp);
		cond_resched();
	}
}

static int device_has_come(struct ib_device *ibdev)
{
	if (ibdev->ops.owner != THIS_MODULE)
		return -EOPNOTSUPP;
	atomic_inc(&zwk_device(ibdev)->clients);
	/* A device that moves to another namespace goes, and comes again. */
	WRITE_ONCE(zwk_device(ibdev)->gone, false);
	return 0;
}

/*
 * ib_core tells a driver nothing before its clients have destroyed their objects, which
 * they do at their leisure. But it tells the newest client first. So zwarp is a client
 * too, and becomes a new one after each module that may have brought another.
 */
static struct ib_client clients[2];
static int client_in_use;

static int register_client(int index)
{
	clients[index] = (struct ib_client) {
		.name = KBUILD_MODNAME,
		.add = device_has_come,
		.remove = device_is_going,
	};
	return ib_register_client(&clients[index]);
}

static void renew_client(struct work_struct *item)
{
	if (register_client(!client_in_use))
		return;
	ib_unregister_client(&clients[client_in_use]);
	client_in_use = !client_in_use;
}

/* By a worker, since a client may be waiting for this module with ib_core's locks held. */
static int module_event(struct notifier_block *block, unsigned long state, void *module)
{
	if (state == MODULE_STATE_LIVE && module != THIS_MODULE)
		queue_work(system_long_wq, &renewal);
	return NOTIFY_DONE;
}

static struct notifier_block module_notifier = {
	.notifier_call = module_event,
};

int zwk_removal_init(void)
{
	int err = register_client(client_in_use);

	if (!err)
		register_module_notifier(&module_notifier);
	return err;
}

void zwk_removal_exit(void)
{
	unregister_module_notifier(&module_notifier);
	cancel_work_sync(&renewal);
	ib_unregister_client(&clients[client_in_use]);
}
