/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_QP_H
#define ZWK_VERBS_QP_H

#include <rdma/ib_verbs.h>

int zwk_create_qp(struct ib_qp *ibqp, struct ib_qp_init_attr *attr, struct ib_udata *udata);
int zwk_destroy_qp(struct ib_qp *ibqp, struct ib_udata *udata);

#endif
