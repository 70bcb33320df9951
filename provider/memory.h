// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Protection domains and the memory regions and windows in them.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

ibv_pd *alloc_pd(ibv_context *context);
ibv_pd *alloc_parent_domain(ibv_context *context, ibv_parent_domain_init_attr *attr);
int dealloc_pd(ibv_pd *pd);
ibv_mr *reg_mr(ibv_pd *pd, void *address, size_t length, uint64_t iova, int access);
int rereg_mr(ibv_mr *mr, int changes, ibv_pd *pd, void *address, size_t length, int access);
int dereg_mr(ibv_mr *mr);
ibv_mw *alloc_mw(ibv_pd *pd, ibv_mw_type type);
int dealloc_mw(ibv_mw *window);

} // namespace zwarp
