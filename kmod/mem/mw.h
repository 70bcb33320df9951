/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MEM_MW_H
#define ZWK_MEM_MW_H

#include <rdma/ib_verbs.h>

#include "core/work.h"
#include "kmod/mem/keys.h"

struct zwk_qp;
struct zwk_mw;

/* ib_core frees its part at once, while lookups under RCU may still see ours. */
struct zwk_mw_handle {
	struct ib_mw ib;
	struct zwk_mw *mw;
};

int zwk_alloc_mw(struct ib_mw *ibmw, struct ib_udata *udata);
void zwk_mw_free(struct ib_mw *ibmw);
/* Under RCU; NULL if it is not bound. */
struct zwk_region *zwk_mw_binding(struct zwk_mw *mw);
/* Under RCU. */
bool zwk_mw_bind(struct zwk_mw *mw, struct zw_qp *core,
		 const struct zw_request *req);
bool zwk_mw_invalidate(struct zwk_mw *mw, const struct zw_qp *core,
		       u32 key, bool by_peer);
void zwk_binding_free(struct zwk_region *binding);
/* Invalidates the windows of type 2 that belong to a stopped QP. */
void zwk_mw_invalidate_for_qp(struct zwk_qp *qp);

#endif
