/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MEM_PAGER_H
#define ZWK_MEM_PAGER_H

#include <linux/kref.h>
#include <linux/workqueue.h>

struct zwk_pager;
struct zwk_qp;

/* Work on a process's memory that may block for ever. It starts zeroed but for the first group. */
struct zwk_fault {
	/* Returns 0 or an errno, and soon if a fatal signal is pending. */
	int (*run)(struct zwk_fault *fault);
	/* Once, in a worker that no longer holds the address space. */
	void (*finish)(struct zwk_fault *fault);
	const struct cred *cred;	/* FUSE and quotas ask who is calling */
	bool background;		/* nobody waits for it */

	struct work_struct work;
	struct zwk_pager *pager;
	struct list_head running;	/* under the pager's lock */
	struct completion done;

	spinlock_t lock;		/* guards the rest */
	struct task_struct *worker;
	struct zwk_qp *qp;		/* to wake */
	int status;			/* -EINPROGRESS, -ECANCELED, or what run() returned */
};

/* That of the calling process, or NULL. */
struct zwk_pager *zwk_pager_get(void);
void zwk_pager_put(struct zwk_pager *pager);
void zwk_pagers_exit(void);

/* These two work in any context. @qp may be NULL. This fails if too many are queued. */
bool zwk_fault_start(struct zwk_fault *fault, struct zwk_pager *pager, struct zwk_qp *qp);
/* Does not wait for the worker. Afterwards the fault wakes no QP. */
void zwk_fault_cancel(struct zwk_fault *fault);

#endif
