/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MEM_FAULT_QUEUE_H
#define ZWK_MEM_FAULT_QUEUE_H

#include <linux/workqueue.h>

struct zwk_fault_queues;

/* Those of the calling process's user, or NULL. */
struct zwk_fault_queues *zwk_fault_queues_get(void);
/* Not from one of their workers. */
void zwk_fault_queues_put(struct zwk_fault_queues *queues);

/* In any context. Fails if too many are queued. What nobody waits for goes in the @background. */
bool zwk_fault_queue_add(struct zwk_fault_queues *queues, struct work_struct *work,
			 bool background);
/* As that work ends. */
void zwk_fault_queue_done(struct zwk_fault_queues *queues, bool background);

#endif
