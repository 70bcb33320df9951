/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_WINDOW_H
#define ZWK_WINDOW_H

#include <rdma/ib_verbs.h>

#include "../core/work.h"
#include "region.h"

struct zwk_qp;
struct zwk_window;

/* ib_core frees its part at once, while lookups under RCU may still see ours. */
struct zwk_window_handle {
	struct ib_mw ib;
	struct zwk_window *window;
};

int zwk_alloc_window(struct ib_mw *ibmw, struct ib_udata *udata);
int zwk_dealloc_window(struct ib_mw *ibmw);
/* Under RCU; NULL if it is not bound. */
struct zwk_region *zwk_window_binding(struct zwk_window *window);
/* Under RCU. */
bool zwk_window_bind(struct zwk_window *window, struct zw_qp *core,
		     const struct zw_request *req);
bool zwk_window_invalidate(struct zwk_window *window, const struct zw_qp *core,
			   u32 key, bool by_peer);
void zwk_binding_free(struct zwk_region *binding);
/* Invalidates the windows that are tied to a stopped QP. */
void zwk_windows_untie(struct zwk_qp *qp);

#endif
