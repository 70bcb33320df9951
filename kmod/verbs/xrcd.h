/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_XRCD_H
#define ZWK_VERBS_XRCD_H

#include <rdma/ib_verbs.h>

int zwk_alloc_xrcd(struct ib_xrcd *ibxrcd, struct ib_udata *udata);
int zwk_dealloc_xrcd(struct ib_xrcd *ibxrcd, struct ib_udata *udata);
/* These are for SRQs of any type. */
int zwk_create_srq(struct ib_srq *ibsrq, struct ib_srq_init_attr *init, struct ib_udata *udata);
int zwk_destroy_srq(struct ib_srq *ibsrq, struct ib_udata *udata);

#endif
