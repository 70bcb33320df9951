/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_QUEUE_XRC_H
#define ZWK_QUEUE_XRC_H

#include <rdma/ib_verbs.h>

struct zwk_qp;
struct zwk_srq;

struct zwk_xrcd {
	struct ib_xrcd ib;
	struct xarray srqs;	/* by number; its lock also guards each one's list of targets */
};

static inline struct zwk_xrcd *zwk_xrcd(struct ib_xrcd *ibxrcd)
{
	return container_of(ibxrcd, struct zwk_xrcd, ib);
}

int zwk_xrc_add_srq(struct zwk_srq *srq);
/* Afterwards no target can select it. */
void zwk_xrc_remove_srq(struct zwk_srq *srq);
/* Returns a target that still has it selected, with a reference; or NULL. */
struct zwk_qp *zwk_xrc_find_target(struct zwk_srq *srq);
/* With the target locked. A receive that it has in hand gets no completion. */
void zwk_xrc_leave_srq(struct zwk_qp *qp);

#endif
