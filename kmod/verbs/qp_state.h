/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_QP_STATE_H
#define ZWK_VERBS_QP_STATE_H

#include <rdma/ib_verbs.h>

struct zwk_qp;

void zwk_qp_init_state(struct zwk_qp *qp, enum ib_qp_type type);
int zwk_modify_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask, struct ib_udata *udata);
int zwk_query_qp(struct ib_qp *ibqp, struct ib_qp_attr *attr, int mask,
		 struct ib_qp_init_attr *init);

#endif
