/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MULTICAST_H
#define ZWK_MULTICAST_H

#include <rdma/ib_verbs.h>

int zwk_attach_multicast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid);
int zwk_detach_multicast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid);

#endif
