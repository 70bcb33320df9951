// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Protection domains and the memory regions in them.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

ibv_pd *alloc_pd(ibv_context *context);
int dealloc_pd(ibv_pd *pd);
ibv_mr *reg_mr(ibv_pd *pd, void *address, size_t length, uint64_t iova, int access);
int dereg_mr(ibv_mr *mr);

} // namespace zwarp
