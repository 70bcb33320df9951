/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_UDP_MCAST_H
#define ZWK_UDP_MCAST_H

#include <rdma/ib_verbs.h>

int zwk_attach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid);
int zwk_detach_mcast(struct ib_qp *ibqp, union ib_gid *gid, u16 lid);

#endif
