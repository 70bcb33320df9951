/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_REMOVAL_H
#define ZWK_VERBS_REMOVAL_H

struct net_device;
struct work_struct;
struct zwk_device;

/* Call when the port has gone up or down. */
void zwk_outage_review(struct zwk_device *device);
/* Call when any interface has been set down: it may be above a RoCE link's own. */
void zwk_outage_above(const struct net_device *netdev);
/* For zwk_device.outage. */
void zwk_outage_work(struct work_struct *item);
/* Call before a device is freed. */
void zwk_await_rdma_cm(void);

int zwk_removal_init(void);
void zwk_removal_exit(void);

#endif
