/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* All devices' QPs, by their random numbers. */
#ifndef ZWK_QUEUE_QP_TABLE_H
#define ZWK_QUEUE_QP_TABLE_H

#include <rdma/ib_verbs.h>

struct zwk_device;

/* ib_core frees its part at once, while lookups under RCU may still see ours. */
struct zwk_qp_handle {
	struct ib_qp ib;
	struct zwk_qp *qp;
};

static inline struct zwk_qp *zwk_qp(struct ib_qp *ibqp)
{
	return container_of(ibqp, struct zwk_qp_handle, ib)->qp;
}

extern struct xarray zwk_qps;

/* Each RoCE link has a QP1, so those are kept beyond the numbers. */
static inline unsigned long zwk_gsi_index(const struct ib_device *ibdev)
{
	return BIT(24) + ibdev->index;
}

static inline unsigned long zwk_qp_index(const struct ib_qp *ibqp)
{
	return ibqp->qp_type == IB_QPT_GSI ? zwk_gsi_index(ibqp->device) : ibqp->qp_num;
}

/* These return a QP with a reference, or NULL. */
struct zwk_qp *zwk_qp_find(unsigned long number);
/* `rdma resource` lists a QP even after zwk_destroy_qp(), and skips it on -EAGAIN. */
struct zwk_qp *zwk_qp_find_listed(const struct ib_qp *ibqp);
/* The next after *@number, which becomes its own; of any device if NULL. QP1 is left out. */
struct zwk_qp *zwk_qp_next(const struct zwk_device *device, unsigned long *number);
void zwk_qp_put(struct zwk_qp *qp);

#define zwk_for_each_qp(qp, device, number) \
	for (number = 0; (qp = zwk_qp_next(device, &number)); zwk_qp_put(qp))

#endif
