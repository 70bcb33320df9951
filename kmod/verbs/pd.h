/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_PD_H
#define ZWK_VERBS_PD_H

#include <rdma/ib_verbs.h>

/* In the list of a PD whose regions the QP may hold. */
struct zwk_pd_user {
	struct list_head node;
	struct zwk_qp *qp;
};

int zwk_alloc_pd(struct ib_pd *ibpd, struct ib_udata *udata);
int zwk_dealloc_pd(struct ib_pd *ibpd, struct ib_udata *udata);
void zwk_pd_join(struct ib_pd *ibpd, struct zwk_pd_user *user, struct zwk_qp *qp);
void zwk_pd_leave(struct ib_pd *ibpd, struct zwk_pd_user *user);
int zwk_dereg_mr(struct ib_mr *ibmr, struct ib_udata *udata);
int zwk_dealloc_mw(struct ib_mw *ibmw);

#endif
