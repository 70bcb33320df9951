/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_FAST_MR_H
#define ZWK_FAST_MR_H

#include <rdma/ib_verbs.h>

#include "../core/work.h"
#include "region.h"

#define ZWK_MAX_FAST_BLOCKS	512

struct zwk_fast_mr;

struct ib_mr *zwk_alloc_fast_mr(struct ib_pd *ibpd, enum ib_mr_type type,
				u32 max_blocks);
int zwk_map_fast_mr(struct ib_mr *ibmr, struct scatterlist *list, int count,
		    unsigned int *offset);
void zwk_free_fast_mr(struct ib_mr *ibmr);

/* These are called under RCU, as the core's functions of the same meaning. */
struct zwk_region *zwk_fast_mr_get(struct zwk_fast_mr *mr, const struct zw_qp *core,
				   u32 key);
bool zwk_fast_mr_bind(struct zwk_fast_mr *mr, const struct zw_qp *core,
		      const struct zw_request *req);
bool zwk_fast_mr_invalidate(struct zwk_fast_mr *mr, const struct zw_qp *core,
			    u32 key, bool by_peer);

#endif
