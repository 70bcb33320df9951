/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_MEM_FRMR_H
#define ZWK_MEM_FRMR_H

#include <rdma/ib_verbs.h>

#include "core/work.h"
#include "kmod/mem/keys.h"

#define ZWK_MAX_FAST_BLOCKS	512

struct zwk_frmr;

struct ib_mr *zwk_alloc_frmr(struct ib_pd *ibpd, enum ib_mr_type type,
			     u32 max_blocks);
int zwk_map_frmr(struct ib_mr *ibmr, struct scatterlist *list, int count,
		 unsigned int *offset);
void zwk_free_frmr(struct ib_mr *ibmr);

/* These are called under RCU, as the core's functions of the same meaning. */
struct zwk_region *zwk_frmr_get(struct zwk_frmr *mr, const struct zw_qp *core,
				u32 key);
bool zwk_frmr_bind(struct zwk_frmr *mr, const struct zw_qp *core,
		   const struct zw_request *req);
bool zwk_frmr_invalidate(struct zwk_frmr *mr, const struct zw_qp *core,
			 u32 key, bool by_peer);

#endif
