/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_REMOVAL_H
#define ZWK_REMOVAL_H

struct work_struct;
struct zwk_device;
struct zwk_qp;

/* Call when the port has gone up or down. */
void zwk_outage_review(struct zwk_device *device);
/* For zwk_device.outage. */
void zwk_outage_work(struct work_struct *item);

/*
 * For the QPs of an exiting process: when to stop waiting for lent pages. The first call
 * closes all that @first's context has, so that they wait side by side.
 */
unsigned long zwk_exit_deadline(struct zwk_qp *first);

int zwk_removal_init(void);
void zwk_removal_exit(void);

#endif
