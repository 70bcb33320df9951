/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_RESTRACK_H
#define ZWK_VERBS_RESTRACK_H

#include <rdma/ib_verbs.h>

int zwk_describe_qp(struct sk_buff *msg, struct ib_qp *ibqp);

#endif
