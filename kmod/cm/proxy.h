/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What iw_cm holds in place of a QP. */
#ifndef ZWK_CM_PROXY_H
#define ZWK_CM_PROXY_H

#include "kmod/queue/qp_table.h"

struct zwk_proxy {
	struct zwk_qp_handle handle;
	refcount_t holds;	/* on the QP's memory: ib_core's and iw_cm's */
	struct rcu_head rcu;
};

void zwk_proxy_init(struct zwk_qp *qp, enum ib_qp_type type);
/* The last frees the QP. */
void zwk_proxy_put(struct zwk_qp *qp);

struct ib_qp *zwk_iw_get_qp(struct ib_device *ibdev, int number);
void zwk_iw_add_ref(struct ib_qp *ibqp);
void zwk_iw_rem_ref(struct ib_qp *ibqp);

#endif
